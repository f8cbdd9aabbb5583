"""Texture: local binary patterns, co-occurrence features, maps of both, and structure maps."""
