"""HDF5, and the formats that are stored in it. This is the one home of h5py."""
