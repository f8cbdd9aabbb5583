"""Texture: local binary patterns, co-occurrence features, and maps of both."""
