"""From pixels to feature tables: the tissue mask, tiles, extraction and the cache."""
