"""Sums, means, extremes and their like."""
