"""The one way to write: lock the heads, fold what is new, decide, append, commit.

All decisions that are waiting share one transaction, and so one sync to disk.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from wakeful.clock import Clock
from wakeful.errors import StoreError
from wakeful.ledger.changes import Changes
from wakeful.ledger.database import Database, Transient
from wakeful.ledger.events import ContentErased, Event
from wakeful.ledger.ids import Entropy
from wakeful.ledger.loading import HeadCache, load
from wakeful.ledger.streams import Folds, Head
from wakeful.ledger.transaction import Loaded, Missing, Need, NeedEvent, Stream, Transaction

T = TypeVar("T")

LARGEST_BATCH = 512
# Seconds before each new try after a deadlock, a race to create a stream or a lost connection.
PAUSES = (0, 0, 0.02, 0.1, 0.4, 1.0)


class Commit(NamedTuple):
    heads: list[Head[Any]]
    events: list[Event]


@dataclass(slots=True)
class _Write:
    decide: Callable[[Transaction], Any]
    actor: str
    needs: list[Need]
    answer: "asyncio.Future[Any]"
    result: Any = None
    error: Exception | None = None
    first_event: Event | None = None
    failures: int = 0
    alone: bool = False
    # Decisions whose commit gave no answer. If one's first event is in the log, it went through.
    doubts: list[tuple[Event, Any]] = field(default_factory=list)


class Writer:
    def __init__(
        self, database: Database, fleet: int, folds: Folds, clock: Clock, entropy: Entropy
    ) -> None:
        self._database, self._fleet, self._folds = database, fleet, folds
        self._clock, self._entropy = clock, entropy
        self._waiting: deque[_Write] = deque()
        self._task: asyncio.Task[None] | None = None
        self._closed = False
        self.cache = HeadCache()
        self.before_commit: list[Callable[[Commit], None]] = []
        self.after_commit: list[Callable[[Commit], None]] = []

    def write(
        self, decide: Callable[[Transaction], T], actor: str, needs: Iterable[Need]
    ) -> "asyncio.Future[T]":
        if self._closed:
            raise StoreError("the runtime is closed")
        loop = asyncio.get_running_loop()
        write = _Write(decide, actor, list(needs), loop.create_future())
        self._waiting.append(write)
        if self._task is None:
            self._task = loop.create_task(self._drain())
        return write.answer

    async def close(self, *, abruptly: bool = False) -> None:
        if abruptly:
            self.halt()
        self._closed = True
        if self._task is not None:
            with contextlib.suppress(asyncio.CancelledError):
                await self._task

    def halt(self) -> None:
        """Commit and answer nothing more, as if the process had died at this instant."""
        self._closed = True
        if self._task is not None:
            self._task.cancel()

    async def _drain(self) -> None:
        batch: list[_Write] = []
        try:
            while self._waiting:
                batch = self._take_batch()
                try:
                    async with self._database.gate:
                        await self._commit(batch)
                except Exception as error:
                    await self._recover(batch, error)
        except asyncio.CancelledError:
            for write in (*batch, *self._waiting):
                if not write.answer.done():
                    write.answer.set_exception(StoreError("the runtime stopped during a write"))
                    write.answer.exception()  # Its caller may be gone too.
            raise
        finally:
            self._task = None

    def _take_batch(self) -> list[_Write]:
        batch = [self._waiting.popleft()]
        while self._waiting and len(batch) < LARGEST_BATCH and not batch[0].alone:
            batch.append(self._waiting.popleft())
        return batch

    async def _commit(self, batch: list[_Write]) -> None:
        link = self._database.link
        loaded = Loaded(self._fleet, self._folds, self._entropy)
        changes, events, changed = Changes(self._fleet), list[Event](), dict[int, None]()
        decided, deferred = [], []
        try:
            await load(link, loaded, self.cache, [need for each in batch for need in each.needs])
            now = self._clock.now()
            for write in batch:
                try:
                    for stream in self._decide(write, Transaction(loaded, now, write.actor)):
                        _absorb(stream, loaded, changes, events)
                        changed[stream.id] = None
                    decided.append(write)
                except Missing as missing:
                    write.needs.extend(missing.needs)
                    deferred.append(write)
            heads = [changes.add_snapshot_if_due(loaded.heads[id_], self._folds) for id_ in changed]
            for head in heads:
                changes.add_head(head)
            commit = Commit(heads, events)
            if heads:
                self._tell(self.before_commit, commit)
                await link.commit(changes, announce=self._concerns_others(heads, batch))
        finally:
            await link.end()
        self.cache.keep(heads)
        if heads:
            self._tell(self.after_commit, commit)
        self._waiting.extendleft(reversed(deferred))
        for write in decided:
            _answer(write, write.error)

    def _decide(self, write: _Write, tx: Transaction) -> list[Stream[Any]]:
        """Run one decision, and return the streams that it changed."""
        write.error = write.first_event = None
        if write.answer.done():
            return []
        for event, result in write.doubts:
            stored = tx.loaded.events.get((event.stream, event.seq))
            if stored is not None and stored.id == event.id:
                write.result = result
                return []
        try:
            write.result = write.decide(tx)
        except Exception as error:
            # Like a result, it may rest on the batch's other decisions, so it waits for the commit.
            write.error = error
            return []
        changed = [stream for stream in tx.streams.values() if stream.head is not stream.first]
        write.first_event = next((s.appended[0].event for s in changed if s.appended), None)
        return changed

    def _tell(self, listeners: list[Callable[[Commit], None]], commit: Commit) -> None:
        for listener in tuple(listeners):
            listener(commit)
            if self._task is not None and self._task.cancelling():
                raise asyncio.CancelledError

    @staticmethod
    def _concerns_others(heads: list[Head[Any]], batch: list[_Write]) -> bool:
        """A worker's progress on streams that it still holds is news to no other process."""
        actors = {write.actor for write in batch}
        return any(head.owner not in actors for head in heads)

    async def _recover(self, batch: list[_Write], error: Exception) -> None:
        again = []
        for write in batch:
            if (event := write.first_event) is not None:
                write.doubts.append((event, write.result))
                write.needs.append(NeedEvent(event.stream, event.seq))
                write.first_event = None
            write.failures += 1
            if isinstance(error, Transient) and write.failures <= len(PAUSES):
                again.append(write)
            elif not isinstance(error, Transient) and len(batch) > 1:
                # One write may be what spoils the batch, so each gets a try of its own.
                write.alone = True
                again.append(write)
            else:
                _answer(write, error)
        self._waiting.extendleft(reversed(again))
        if again and isinstance(error, Transient):
            await asyncio.sleep(PAUSES[again[0].failures - 1])


def _absorb(stream: Stream[Any], loaded: Loaded, changes: Changes, events: list[Event]) -> None:
    """Add one decision's work to the commit, where the batch's later decisions see it."""
    loaded.heads[stream.id] = stream.head
    for event, body, salt, rows in stream.appended:
        events.append(event)
        changes.add_event(event, body, salt)
        loaded.events[stream.id, event.seq] = event
        if event.key is not None:
            loaded.keys[stream.id, event.key] = event.seq
        if isinstance(event.data, ContentErased):
            for seq in event.data.events:
                if (erased := loaded.events.get((stream.id, seq))) is not None:
                    loaded.events[stream.id, seq] = replace(erased, content=None)
        for row in rows:
            changes.add_row(stream.id, row)


def _answer(write: _Write, error: Exception | None) -> None:
    if write.answer.done():
        return
    if error is None:
        write.answer.set_result(write.result)
    else:
        write.answer.set_exception(error)
