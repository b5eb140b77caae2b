"""Carry out a plan's steps, on threads, CuPy or Dask. Nothing else calls a runner."""
