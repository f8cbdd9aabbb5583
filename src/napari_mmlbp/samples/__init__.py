"""Images and a model to start with."""
