"""From features and labels to a fitted stack: arrays in, arrays out."""
