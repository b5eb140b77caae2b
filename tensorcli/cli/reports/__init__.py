"""The commands whose result is a report on standard output."""
