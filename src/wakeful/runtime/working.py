"""This process's worker, if it has one."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from wakeful.engine.shift import Focus
from wakeful.engine.worker import Worker
from wakeful.errors import WakefulError
from wakeful.runtime.health import live_workers
from wakeful.runtime.lookup import Place
from wakeful.runtime.parts import Parts

# Seconds between checks that the workers which a run was left to are still there.
STAND_BY = 1.0


class WornOut(WakefulError):
    """Too many tool threads are hung. They cannot be killed, so the process should restart."""

    code = "worn_out"


class Working:
    def __init__(self, parts: Parts, drain: float) -> None:
        self._parts, self._drain = parts, drain
        self.worker: Worker | None = None

    async def start(self) -> Worker:
        if self.worker is None:
            worker = self._parts.worker()
            await worker.start()
            self.worker = worker
        return self.worker

    async def stop(self) -> None:
        if (worker := self.worker) is not None:
            self.worker = None
            await worker.stop(grace=self._drain)

    async def work(self, *, until_idle: bool) -> None:
        ours = self.worker is None
        worker = await self.start()
        try:
            if until_idle:
                await worker.idle()
            else:
                await worker.worn_out.wait()
                raise WornOut("too many tool calls are hung past their deadlines")
        finally:
            if ours:
                await self.stop()

    @contextlib.asynccontextmanager
    async def on_run(self, place: Place) -> AsyncIterator[None]:
        """Work on one run whenever no other worker is alive to do it."""
        worker = self._parts.worker(role="run", focus=Focus(place.stream, place.seq))

        async def stand_by() -> None:
            while await self._others_work():
                await asyncio.sleep(STAND_BY)
            await worker.start()

        standing_by = None
        if await self._others_work():
            standing_by = asyncio.create_task(stand_by())
        else:
            await worker.start()
        try:
            yield
        finally:
            if standing_by is not None:
                standing_by.cancel()
                await asyncio.gather(standing_by, return_exceptions=True)
            await worker.stop(grace=self._drain)

    async def _others_work(self) -> bool:
        return any(lease.role != "run" for lease in await live_workers(self._parts))
