"""The workload and the invariants, one subject to a module."""
