"""Reads and checks a project folder."""
