"""File formats behind one reader and one writer interface, and the addresses that name their tensors."""
