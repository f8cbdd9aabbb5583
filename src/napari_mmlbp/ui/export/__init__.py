"""The Export section of the panel."""
