"""Decides whether a call may go ahead, with Cedar."""
