"""Functions from blocks to blocks. Each takes an array namespace and knows nothing of files or threads."""
