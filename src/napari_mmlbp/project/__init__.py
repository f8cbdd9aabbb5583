"""The project store: images, marks, model versions and their history."""
