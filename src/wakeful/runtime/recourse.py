"""The part of `Runtime` that goes back: tracing, erasing, rolling back, pruning."""

import asyncio
from abc import ABC, abstractmethod
from datetime import datetime, timedelta

from wakeful.durations import parse_duration, parse_since
from wakeful.engine.sessions import OWN_KEY, run_id
from wakeful.errors import InvalidInput
from wakeful.ledger.progress import Progress
from wakeful.names import check_label, check_name
from wakeful.project.settings import check_kept
from wakeful.runtime import commands, erasing, listings, lookup, provenance, rolling_back
from wakeful.runtime.erasing import Erasure
from wakeful.runtime.memory import MemoryView
from wakeful.runtime.parts import Parts
from wakeful.runtime.provenance import Cause
from wakeful.runtime.retention.candidates import Limits
from wakeful.runtime.retention.pruner import Pruner, Pruning
from wakeful.runtime.rolling_back import Rollback
from wakeful.runtime.working import Working
from wakeful.tools.undo import UNDO_TASK


class Recourse(ABC):
    @property
    @abstractmethod
    def _parts(self) -> Parts: ...

    @property
    @abstractmethod
    def _working(self) -> Working: ...

    async def why(self, id: str, *, seen_by: MemoryView | None = None, limit: int = 100) -> Cause:
        """Trace a fact, effect or run back to its causes, in at most `limit` steps.

        Args:
            seen_by: From `memory.seen_by`. What that agent may not see is hidden, and not followed.
        """
        reader = None if seen_by is None else seen_by._reader
        return await provenance.why(self._parts.ledger, check_label("id", id), reader, limit)

    async def erase(
        self,
        id: str | None = None,
        *,
        user: str | None = None,
        dry_run: bool = False,
        by: str | None = None,
    ) -> Erasure:
        """Remove for good a fact's content or a user's, and what came of it. It can be repeated.

        Args:
            user: Whose content goes.
            by: Who erases it.
        """
        if (id is None) == (user is None):
            raise InvalidInput("give either a fact's id or a user to erase", code="usage")
        ledger, actor = self._parts.ledger, commands.actor_for(by)
        if user is not None:
            user = check_label("user", user)
            return await erasing.erase_user(ledger, user, actor, dry_run=dry_run)
        found = await MemoryView(self._parts)._find(str(id))
        return await erasing.erase_fact(ledger, found.position, actor, dry_run=dry_run)

    async def rollback(
        self,
        run: str | None = None,
        *,
        agent: str | None = None,
        since: str | datetime | timedelta | None = None,
        dry_run: bool = False,
        user: str | None = None,
    ) -> Rollback:
        """Take back a run, or an agent's runs since a time: their facts, wake-ups and actions.

        It returns once the undoing has ended or come to rest, and with no worker about does it.
        """
        parts, ledger = self._parts, self._parts.ledger
        if run is not None and agent is None and since is None:
            place = await lookup.locate(ledger, "run", run, lookup.no_run)
            await commands.get_run(ledger, place, run)
            if place.session.partition("/")[2].startswith(OWN_KEY + UNDO_TASK):
                raise InvalidInput(f"{run} is the undoing of a rollback, and cannot be rolled back")
            roots, key = [(place.stream, place.seq)], f"-{run_id(place.stream, place.seq)}"
        elif run is None and agent is not None and since is not None:
            if not await listings.list_sessions(ledger, check_name("agent", agent), 1):
                (await parts.control()).require(agent)
            start = parse_since(since, ledger.clock.now())
            stored = await lookup.stored_name(ledger, agent)
            roots, key = await rolling_back.runs_since(parts, stored, start), ""
        else:
            raise InvalidInput("give either a run, or an agent and a time since when", code="usage")
        roller = rolling_back.Roller(parts, commands.actor_for(user), dry_run=dry_run)
        if (undoing := await roller.roll_back(roots, key)) is not None:
            roller.report.undoing = await self._working.drive(undoing)
            await roller.note_progress()
        return roller.report

    async def prune(
        self,
        older_than: str | timedelta | None = None,
        *,
        idle_sessions: str | timedelta | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Pruning:
        """Remove for good the old events that nothing needs. It can be interrupted and repeated.

        Args:
            older_than: By default, `retention.history` of wakeful.yaml.
            idle_sessions: A session that has been idle this long loses its conversation and
                workspace too. By default, `retention.idle_sessions`.
        """
        parts = self._parts
        rules = (await asyncio.to_thread(parts.source.settings)).retention
        history, idle = (
            default if given is None else check_kept(parse_duration(given))
            for given, default in (
                (older_than, rules.history),
                (idle_sessions, rules.idle_sessions),
            )
        )
        if history is None:
            raise InvalidInput(
                "say how much history to keep: give --older-than, such as 30d, or set "
                "retention.history in wakeful.yaml",
                code="usage",
            )
        now = parts.clock.now()
        limits = Limits(now - history, None if idle is None else now - idle, now - rules.keys)
        return await Pruner(parts.ledger, limits, dry_run=dry_run).run(progress)
