"""MATLAB files from before version 7.3. Later ones are HDF5."""
