"""Functions from blocks to blocks that several operations share. Each takes an array namespace."""
