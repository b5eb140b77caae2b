"""PyTorch's zip files, read without PyTorch."""
