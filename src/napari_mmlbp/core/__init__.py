"""The types that every layer shares: cubes, grids, classes, marks and results."""
