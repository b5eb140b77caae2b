"""The operations, as plain functions of values. They never see a path, a format or an option parser."""
