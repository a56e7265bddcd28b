"""The operator's Python tools, and the built-in ones."""
