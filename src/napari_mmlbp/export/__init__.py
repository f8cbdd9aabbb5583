"""Results on their way out, and annotations on their way in."""
