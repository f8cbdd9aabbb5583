"""A study of many cases: setting it up, microarrays, and the work of several readers."""
