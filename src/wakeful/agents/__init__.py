"""The two kinds of agent: a model loop and a Python workflow."""
