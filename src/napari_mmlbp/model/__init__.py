"""Learners, the stack, rejection, model files and evaluation."""
