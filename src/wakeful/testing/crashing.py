"""A test fleet whose worker dies at one commit and is replaced. Its caller lives on."""

import asyncio
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

from wakeful.engine import events as ev
from wakeful.engine.worker import Worker
from wakeful.ledger.database import Transient
from wakeful.ledger.loading import HeadCache
from wakeful.ledger.writer import Commit
from wakeful.testing.fleets import Fleet
from wakeful.testing.witness import WatchedTool, Witness

MOST_NAMED = 3


class Point(NamedTuple):
    side: Literal["before", "after"]
    commit: int


class CrashingFleet(Fleet):
    def __init__(self, point: Point | None, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._point, self._works = point, False
        self.witness = Witness()
        self.commits = 0
        # Where it crashed, in words, once it has.
        self.crash: str | None = None
        self._tools: dict[tuple[int, int], str] = {}
        self._recovery: asyncio.Future[asyncio.Task[None]]
        self._recovery = asyncio.get_running_loop().create_future()

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        parts = self._parts
        parts.catalog._as_action = lambda t: WatchedTool(t, parts, self._note, self.witness)
        parts.ledger.writer.before_commit.append(self._before)
        parts.ledger.writer.after_commit.append(self._after)
        await self._working.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._point = None
        try:
            await self._recovered()
        finally:
            await super().__aexit__(*exception)

    async def settle(self) -> None:
        if not self._recovery.done():
            # A dead worker never becomes idle.
            settling = asyncio.create_task(super().settle())
            try:
                either: list[asyncio.Future[Any]] = [settling, self._recovery]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if not self._recovery.done():
                    await settling
                    return
            finally:
                settling.cancel()
        await self._recovered()
        await super().settle()

    async def work(self, *, until_idle: bool = False) -> None:
        await (self.settle() if until_idle else super().work())

    async def _kill(self) -> None:
        point, self._point = self._point, None
        await self._recovered()
        await super()._kill()
        self._point = None if self.crash else point

    def _before(self, commit: Commit) -> None:
        if self._is_the_workers(commit):
            self.commits += 1
            for event in commit.events:
                if isinstance(event.data, ev.EffectRequested):
                    self._tools[event.stream, event.seq] = event.data.tool
            if self._point == ("before", self.commits):
                self._crash(commit)
                # The batch is tried again, without the writes of the worker's cancelled tasks.
                raise Transient("the worker crashed")

    def _after(self, commit: Commit) -> None:
        if self._point == ("after", self.commits) and self._is_the_workers(commit):
            self._crash(commit)

    def _is_the_workers(self, commit: Commit) -> bool:
        worker = self._opened and self._working.worker
        return isinstance(worker, Worker) and any(e.actor == worker.id for e in commit.events)

    def _crash(self, commit: Commit) -> None:
        point, worker = self._point, self._working.worker
        assert point is not None and worker is not None
        self._point, self.crash = None, f"{point.side} commit {point.commit}{self._about(commit)}"
        self.witness.crashing = self.witness.crashed = True
        self._recovery.set_result(asyncio.create_task(self._replace(worker, worker.halt())))

    async def _replace(self, worker: Worker, tasks: Sequence["asyncio.Task[None]"]) -> None:
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.witness.outlast_calls(self._patience)
        self._parts.presence.leave(worker.id, lingering=False)
        self._parts.ledger.writer.cache = HeadCache()
        self._working.worker = None
        await self._working.start()

    async def _recovered(self) -> None:
        if self._recovery.done():
            await asyncio.shield(self._recovery.result())

    def _about(self, commit: Commit) -> str:
        said = []
        for event in commit.events:
            match event.data:
                case ev.EffectRequested(tool=tool, attempt=attempt) if attempt:
                    said.append(f"start of {tool.strip('()')}")
                case ev.EffectStarted(effect) | ev.EffectSettled(effect):
                    edge = "start" if isinstance(event.data, ev.EffectStarted) else "outcome"
                    tool = self._tools.get((event.stream, effect), "a step")
                    said.append(f"{edge} of {tool.strip('()')}")
                case ev.RunParked():
                    said.append("parking")
                case ev.RunEnded():
                    said.append("end of the run")
        said[MOST_NAMED:] = ["…"] if said[MOST_NAMED:] else []
        return f" ({', '.join(said)})" if said else ""
