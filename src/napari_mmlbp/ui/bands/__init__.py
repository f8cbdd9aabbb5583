"""The Bands section."""
