"""The review loop, without any window. Nothing here knows of napari or Qt."""
