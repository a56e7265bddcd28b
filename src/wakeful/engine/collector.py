"""Python's cycle collector, slowed while a worker has a crowd to get through.

By default it runs every few hundred allocations. A crowd's objects outlive that, so it goes over
the whole heap again and again, for a third of the worker's time.
"""

import gc

ALLOCATIONS_BETWEEN_RUNS = 50_000

_crowded: set[str] = set()
_usual: list[int] = []


def set_crowded(worker: str, crowded: bool) -> None:
    """The process gets its own setting back once none of its workers is crowded."""
    (_crowded.add if crowded else _crowded.discard)(worker)
    if _crowded and not _usual and (threshold := gc.get_threshold()[0]) > 0:
        _usual.append(threshold)
        gc.set_threshold(max(threshold, ALLOCATIONS_BETWEEN_RUNS))
    elif _usual and not _crowded:
        gc.set_threshold(_usual.pop())
