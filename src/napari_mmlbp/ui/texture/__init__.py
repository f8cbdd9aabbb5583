"""The Texture section."""
