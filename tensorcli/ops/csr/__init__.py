"""Pack, resize and unpack CSR."""
