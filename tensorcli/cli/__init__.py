"""The command line: parse, make one call, report. NumPy and rich are imported only once a command runs."""
