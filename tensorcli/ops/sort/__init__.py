"""Stable sorts of lanes of any length."""
