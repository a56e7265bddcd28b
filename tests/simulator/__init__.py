"""A seeded simulation of several workers and their faults, over the real engine and ledger.

`simulation.py` tells one seed's story from start to end. Each module in `features/` is a part of
the workload with its invariants; to add one, subclass `Feature` and list it in `batch.py`.
"""
