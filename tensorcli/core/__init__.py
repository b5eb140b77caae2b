"""Tensors, regions, passes and storage: what every other layer stands on."""
