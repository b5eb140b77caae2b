"""Folds of slices into groups."""
