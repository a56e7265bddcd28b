"""Test a fleet through simulated days, restarts and crashes."""

from wakeful.testing.fleet import Fleet, fleet

__all__ = ["Fleet", "fleet"]
