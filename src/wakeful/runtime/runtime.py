"""`wakeful.Runtime`: everything that the commands do, for use inside another program."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

from wakeful.agents.definition import Agent
from wakeful.agents.workflow import Workflow
from wakeful.durations import parse_duration, parse_since
from wakeful.engine.sessions import run_id
from wakeful.errors import InvalidInput, WakefulError
from wakeful.ledger import audit
from wakeful.ledger.audit import Audit
from wakeful.ledger.progress import Progress
from wakeful.names import check_label, check_name
from wakeful.project.variables import keeping_variables
from wakeful.runtime import (
    applying,
    commands,
    doctor,
    following,
    forking,
    health,
    lookup,
    retrying,
    sending,
)
from wakeful.runtime import records as r
from wakeful.runtime.archiving import Archiving
from wakeful.runtime.delivering import Delivering
from wakeful.runtime.demand import Workload
from wakeful.runtime.governing import Governing
from wakeful.runtime.granting import check_period
from wakeful.runtime.looking import Looking
from wakeful.runtime.lookup import Place
from wakeful.runtime.memory import Memory
from wakeful.runtime.observing import observe
from wakeful.runtime.parts import Parts, Source, World, read_labels
from wakeful.runtime.recourse import Recourse
from wakeful.runtime.tokens import Tokens
from wakeful.runtime.triggers import Triggers
from wakeful.runtime.working import Working
from wakeful.tools.function import Tool

if TYPE_CHECKING:
    from fastapi import APIRouter


class RunHandle:
    """A run that has been accepted, and is on disk."""

    def __init__(self, runtime: "Runtime", place: Place, session: str) -> None:
        self._runtime, self._place = runtime, place
        self.run = run_id(place.stream, place.seq)
        self.session = session

    def __repr__(self) -> str:
        return f"<RunHandle {self.run} in {self.session}>"

    async def wait(self, *, through_parks: bool = False) -> r.Run:
        """Wait until the run ends or comes to rest, parked or queued behind a parked one."""
        return await following.wait(self._runtime._parts, self._place, through_parks=through_parks)

    async def drive(self) -> r.Run:
        """As `wait`, but with no worker about, do the work of this run and its children here."""
        return await self._runtime._working.drive(self._place)


class Runtime(Archiving, Delivering, Governing, Looking, Recourse):
    """A fleet, open inside this program. Use it with `async with`.

    Args:
        project: The project's folder, or None if everything is declared in code.
        database_url: By default WAKEFUL_DATABASE_URL, or else SQLite in the project's folder.
        fleet: The fleet's name in a shared database; by default that in `wakeful.yaml`.
        apply: Whether to record the project's definitions on opening, as with `keep_newer`.
        work: Whether to do the fleet's work while open.
        labels: What its worker has, for agents that ask; by default WAKEFUL_LABELS.
        drain: How long calls in flight get to finish on closing.
        channel: What policy sees as the channel of the messages that `send` takes.
    """

    def __init__(
        self,
        project: str | Path | None = ".",
        *,
        database_url: str | None = None,
        fleet: str | None = None,
        agents: Sequence[Agent] = (),
        tools: Sequence[Tool[..., Any]] = (),
        workflows: Sequence[Workflow[..., Any]] = (),
        apply: bool = True,
        work: bool = True,
        labels: Sequence[str] | None = None,
        drain: str | timedelta = "25s",
        channel: str = "api",
    ) -> None:
        folder = None if project is None else Path(project).resolve()
        self._source, self._world = Source(folder, agents, tools, workflows), World()
        self._database_url, self._fleet = database_url, fleet and check_name("fleet", fleet)
        self._applies, self._works, self._drain = apply, work, parse_duration(drain) / 1000
        self._only_sends = not work
        self._channel = check_name("channel", channel)
        self._labels = None if labels is None else read_labels(labels)
        self._opened: tuple[Parts, Working] | None = None
        self._closing = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._opened is not None:
            raise WakefulError("this runtime is open already")
        self._closing.enter_context(keeping_variables(self._source.folder))
        try:
            project = await asyncio.to_thread(self._source.project) if self._applies else None
            parts = await Parts.open(
                self._source, self._world, self._database_url, self._fleet, self._labels
            )
            self._opened = (parts, Working(parts, self._drain))
            self._closing.push_async_callback(parts.close)
            await self._closing.enter_async_context(observe(parts))
            if project is not None:
                works = not self._only_sends
                await applying.on_opening(parts, project, works=works, unnamed=parts.unnamed)
            if self._works:
                await self._working.start()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        try:
            if self._opened is not None:
                await self._working.stop()
        finally:
            self._opened = None
            await self._closing.aclose()

    @property
    def _parts(self) -> Parts:
        if self._opened is None:
            raise WakefulError('the runtime is not open; use "async with Runtime(...) as runtime"')
        return self._opened[0]

    @property
    def _working(self) -> Working:
        assert self._parts and self._opened
        return self._opened[1]

    @property
    def triggers(self) -> Triggers:
        return Triggers(self._parts)

    @property
    def memory(self) -> Memory:
        return Memory(self._parts)

    @property
    def tokens(self) -> Tokens:
        return self._parts.tokens

    def router(self, *, auth: Callable[..., Any] | None = None) -> "APIRouter":
        """The HTTP API, for `include_router` in a FastAPI application.

        Args:
            auth: A FastAPI dependency that gives a `Caller`, or None to refuse the request. By
                default, requests carry one of the fleet's tokens.
        """
        from wakeful.server import api

        return api.router(self, auth=auth)

    # The project. `check` and `doctor` need no open runtime.

    def check(self) -> list[str]:
        """Validate the project and return its warnings. Raises `ProjectError` for its faults."""
        return list(map(str, self._source.project().warnings))

    async def doctor(self) -> list[r.Finding]:
        """Try the project, the database, credentials and each model."""
        return await doctor.examine(self._source, self._database_url, self._fleet)

    async def apply(
        self, *, plan: bool = False, keep_newer: bool = False, remove: Sequence[str] = ()
    ) -> r.Plan:
        """Record the project's definitions, or with `plan` only say what would change.

        Args:
            keep_newer: Apply as on starting: pause an agent that the project lacks, and only warn
                if this version was replaced from another copy of the project.
            remove: The agents that may be deleted even though they have open work or wake-ups.
        """
        parts, project = self._parts, await asyncio.to_thread(self._source.project)
        return await applying.apply(
            parts.ledger,
            project,
            plan_only=plan,
            copy=parts.copy,
            keep_newer=keep_newer,
            remove=remove,
            unnamed=parts.unnamed,
        )

    # Working.

    async def work(self, *, until_idle: bool = False) -> None:
        """Do the fleet's work until cancelled, or with `until_idle` until nothing is due.

        Raises `WornOut` when so many tool threads hang that the process should start afresh.
        """
        await self._working.work(until_idle=until_idle)

    async def demand(
        self, *, labels: str | Sequence[str] | None = None, within: str | timedelta | None = None
    ) -> r.Demand:
        """How much work there is for workers, to scale them by.

        Args:
            labels: Only for the workers with exactly these, which may be none.
            within: Also count what falls due this soon, so that workers start in time for it.
        """
        pool = None if labels is None else read_labels(labels)
        parts, ahead = self._parts, 0 if within is None else parse_duration(within)
        control, workers = await parts.control(), await health.live_workers(parts)
        return (await Workload.count(parts.ledger, control, workers, ahead)).demand(pool)

    @contextlib.contextmanager
    def streaming(self, listener: Callable[[r.TextDelta], None]) -> Iterator[None]:
        """Hear models' replies as they arrive, for the runs that this process works on."""
        with self._parts.speech.listening(listener):
            yield

    # Runs.

    async def send(
        self,
        agent: str,
        message: object = "",
        *,
        session: str | None = None,
        user: str | None = None,
        idempotency_key: str | None = None,
        steer: bool = False,
        untrusted: bool = False,
        channel: str | None = None,
    ) -> RunHandle:
        """Queue a message.

        Args:
            session: The session's key. By default the user's own, `@USER`, or with no user `main`.
            steer: Join the session's open run, if it has one.
            untrusted: Nobody has vouched for the message, so it taints its run.
        """
        to = sending.Address.of(agent, session, user)
        channel = self._channel if channel is None else check_name("channel", channel)
        place, name = await sending.send(
            self._parts.ledger,
            to,
            message,
            idempotency_key,
            steer=steer,
            channel=channel,
            untrusted=untrusted,
        )
        return RunHandle(self, place, name)

    async def signal(
        self,
        session: str,
        name: str,
        value: object = None,
        *,
        user: str | None = None,
        idempotency_key: str | None = None,
        run: str | None = None,
        by: str | None = None,
    ) -> str:
        """Deliver a signal, and return the session that keeps it until something waits for it.

        Args:
            run: The only run that may take it. It is refused if that run has ended.
            by: Who sends it in place of `user`, such as a manager. They may signal any session.
        """
        return await sending.signal(
            self._parts.ledger, session, name, value, user, idempotency_key, run, by
        )

    async def publish(
        self,
        topic: str,
        data: object = None,
        *,
        user: str | None = None,
        idempotency_key: str | None = None,
    ) -> int | None:
        """Publish an event. Return how many triggers follow it, or None if its key was used."""
        return await sending.publish(self._parts.ledger, topic, data, user, idempotency_key)

    async def handle(self, run: str) -> RunHandle:
        place = await lookup.locate(self._parts.ledger, "run", run, lookup.no_run)
        found = await commands.get_run(self._parts.ledger, place, run)
        return RunHandle(self, place, found.session)

    async def cancel(self, run: str, *, user: str | None = None) -> r.Run:
        """End a run and its children, and close its approvals. Actions under way finish."""
        return await commands.cancel(self._parts.ledger, run, user)

    @overload
    async def retry(self, run: str, *, user: str | None = None) -> RunHandle: ...

    @overload
    async def retry(
        self,
        *,
        agent: str,
        code: str | None = None,
        since: str | datetime | timedelta | None = None,
        user: str | None = None,
    ) -> list[r.Run]: ...

    async def retry(
        self,
        run: str | None = None,
        *,
        agent: str | None = None,
        code: str | None = None,
        since: str | datetime | timedelta | None = None,
        user: str | None = None,
    ) -> RunHandle | list[r.Run]:
        """Go on with a failed or blocked run from the step that stopped it.

        Args:
            agent: In place of one run, all of this agent's. They are returned.
            code: Only those of them that stopped with this code.
            since: Only those of them that were queued, or failed, at this time or later.
        """
        ledger = self._parts.ledger
        if run is not None and (agent, code, since) == (None, None, None):
            await retrying.retry(ledger, run, user)
            return await self.handle(run)
        if run is not None or agent is None:
            raise InvalidInput("give either a run, or an agent whose runs to retry", code="usage")
        start = 0 if since is None else parse_since(since, ledger.clock.now())
        code = None if code is None else check_label("code", code)
        return await retrying.retry_all(ledger, check_name("agent", agent), code, start, user)

    async def pause(self, target: str | None = None, *, user: str | None = None) -> None:
        """Hold an agent, a session (`AGENT/KEY`) or the whole fleet before its next effect."""
        await commands.set_paused(self._parts.ledger, target, True, user)

    async def resume(self, target: str | None = None, *, user: str | None = None) -> None:
        """Let a paused agent, session or fleet go on."""
        await commands.set_paused(self._parts.ledger, target, False, user)

    async def fork(
        self, session: str, *, at: int, key: str | None = None, user: str | None = None
    ) -> str:
        """Copy a session up to one of its events into a new, paused one, and return its name."""
        return await forking.fork(self._parts.ledger, session, at, key, user)

    # Approvals and effects.

    async def approve(
        self,
        id: str,
        *,
        note: str | None = None,
        user: str | None = None,
        edit: object = None,
        period: str | timedelta | None = None,
    ) -> r.Approval:
        """Approve one exact call. For a question, `note` is the answer.

        Args:
            edit: The arguments to change, by name. Policy then decides on the result.
            period: Also grant the tool to this session and user for so long.
        """
        length = None if period is None else check_period(period)
        return await commands.decide_approval(self._parts, id, "approved", note, user, edit, length)

    async def deny(
        self, id: str, *, note: str | None = None, user: str | None = None
    ) -> r.Approval:
        """Refuse a call. The agent is told the note."""
        return await commands.decide_approval(self._parts, id, "denied", note, user)

    async def resolve(
        self, id: str, *, done: bool, result: object = None, user: str | None = None
    ) -> r.Effect:
        """Say whether an unknown effect happened. One that did not is tried again."""
        return await commands.resolve(self._parts.ledger, id, done, result, user)

    # Upkeep.

    async def verify(self, *, progress: Progress | None = None) -> Audit:
        """Check every hash, and compare every projection with the log. It only reads."""
        return await audit.verify(self._parts.ledger, progress)

    async def rebuild(self, *, progress: Progress | None = None) -> Audit:
        """Make the projections and snapshots again from the log."""
        return await audit.rebuild(self._parts.ledger, progress)
