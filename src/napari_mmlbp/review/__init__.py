"""The project store and the state of a review. Nothing here knows of napari or Qt."""
