"""A graph of block operations, and how it becomes the fewest passes."""
