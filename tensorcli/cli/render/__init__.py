"""Reports as text, tables and charts."""
