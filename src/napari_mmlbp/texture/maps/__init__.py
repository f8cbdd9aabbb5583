"""Texture as pictures: a feature at every place of a cube, computed only where it is asked for."""
