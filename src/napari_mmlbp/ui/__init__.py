"""Everything that needs napari or Qt: layers, mouse and keys, and the panel."""
