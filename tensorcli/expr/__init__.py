"""The expression language: text is parsed, and typed values build a graph."""
