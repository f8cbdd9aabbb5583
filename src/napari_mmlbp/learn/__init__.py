"""What a model learns from: the feature families, and the recipes that combine them."""
