"""Recipes, training, model files, grading and evaluation."""
