"""Whole folders and studies: grading many cubes, resuming, and spreading work over a cluster."""
