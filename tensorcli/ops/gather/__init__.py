"""Elements at positions that a tensor gives."""
