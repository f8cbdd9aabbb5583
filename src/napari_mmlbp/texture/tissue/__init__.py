"""Tissue structure: maps of edges, blobs, morphology and alignment, and how they go together."""
