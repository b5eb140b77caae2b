"""Sort, search, pack and compute on tensors in files of any size."""

__version__ = "0.1.0"
