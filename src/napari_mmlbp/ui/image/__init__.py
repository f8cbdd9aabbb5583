"""The Image section, and what the viewer needs to show a cube."""
