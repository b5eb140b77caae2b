"""Zarr 2 and 3. Their JSON is read and written here, as importing zarr-python takes longer than most jobs do."""
