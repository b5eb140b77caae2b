"""A graph and a budget go in, and a plan comes out. Nothing here reads a value, or names an operation."""
