"""Wires the parts together, and offers them as the Python API."""
