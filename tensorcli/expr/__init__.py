"""The expression language: its syntax, its table of names, and an interpreter that turns text into calls."""
