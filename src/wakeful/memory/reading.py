"""Reads memory. Every query starts from a `View`, so no path gets round a reader's scopes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Select, and_, func, or_

from wakeful.engine.knowledge import Knowledge, Sighting
from wakeful.errors import InvalidInput
from wakeful.ledger.events import Position, unseal
from wakeful.ledger.schema import events, facts, streams
from wakeful.ledger.store import Ledger
from wakeful.memory.events import MEMORY, Record, line_of, wrapped
from wakeful.memory.facts import Fact, fact_of

MOST_RESULTS = 1000
# An agent is shown what is or once was live, and never what was kept from it or taken back.
_NOT_FOR_AGENTS = ("quarantined", "scheduled", "rejected", "retracted", "unshared", "erased")

Filter = ColumnElement[bool]

_decode_record = msgspec.msgpack.Decoder(Record).decode


@dataclass(frozen=True)
class Reader:
    """An agent acting for a user. The operator needs none, and may read everything."""

    scopes: tuple[str, ...]
    user: str | None = None

    @property
    def clearances(self) -> tuple[str, ...]:
        return self.scopes if self.user is None else (*self.scopes, f"@{self.user}")

    def may_read(self, scope: str, record: Record) -> bool:
        return scope in self.scopes and all(need in self.clearances for need in record.needs)


@dataclass(frozen=True)
class Found:
    fact: Fact
    record: Record
    position: Position


class View:
    """Some scopes as one reader may see them. With no scopes and no reader, the whole fleet's."""

    def __init__(self, ledger: Ledger, scopes: Sequence[str] | None, reader: Reader | None) -> None:
        self.ledger, self._reader = ledger, reader
        if reader is not None:
            scopes = [
                s for s in (reader.scopes if scopes is None else scopes) if s in reader.scopes
            ]
        self.scopes = None if scopes is None else [ledger.id_of(MEMORY, name) for name in scopes]

    @property
    def allowed(self) -> Filter:
        if self.scopes is None:
            return facts.c.fleet == self.ledger.fleet
        terms: list[Filter] = [facts.c.stream.in_(self.scopes)]
        if self._reader is not None:
            unmet: Any = facts.c.needs
            for clearance in self._reader.clearances:
                unmet = func.replace(unmet, wrapped(clearance), "")
            terms.append(or_(facts.c.needs.is_(None), unmet == ""))
            terms.append(facts.c.status.not_in(_NOT_FOR_AGENTS))
        return and_(*terms)

    def current(self, as_of: int | None = None, valid_at: int | None = None) -> Filter:
        """Live, or live as of a past time, and valid then or at `valid_at`."""
        at = self.ledger.clock.now() if as_of is None else as_of
        valid_at = at if valid_at is None else valid_at
        live: Filter = facts.c.status.in_(("live", "disputed"))
        if as_of is not None:
            live = (facts.c.live_from <= at) & (func.coalesce(facts.c.live_until, at + 1) > at)
            live &= facts.c.status != "erased"
        return and_(
            live,
            func.coalesce(facts.c.expires_at, at + 1) > at,
            func.coalesce(facts.c.valid_from, valid_at) <= valid_at,
            func.coalesce(facts.c.valid_until, valid_at + 1) > valid_at,
        )

    def select(self, *filters: Filter) -> Select[Any]:
        same = (facts.c.stream == events.c.stream) & (facts.c.seq == events.c.seq)
        query = self.ledger.with_content.join(facts, same)
        return query.add_columns(streams.c.name, facts.c.record).where(self.allowed, *filters)

    async def fetch(self, query: Select[Any], as_of: int | None = None) -> list[Found]:
        found, now = [], self.ledger.clock.now()
        for row in await self.ledger.database.fetch(query):
            event, record = unseal(row.body, row.content), _decode_record(row.record)
            if as_of is None or record.was_live(as_of):
                fact = fact_of(row.name, event, record, now)
                found.append(Found(fact, record, (event.stream, event.seq)))
        return found

    async def at(self, positions: Sequence[Position], *filters: Filter) -> list[Found]:
        """These facts in this order, less those that the reader may not see."""
        found: dict[Position, Found] = {}
        for start in range(0, len(positions), MOST_RESULTS):
            page = positions[start : start + MOST_RESULTS]
            query = self.select(
                facts.c.stream.in_({stream for stream, _ in page}),
                facts.c.seq.in_({seq for _, seq in page}),
                *filters,
            )
            found |= {each.position: each for each in await self.fetch(query)}
        return [found[position] for position in positions if position in found]

    async def get(
        self, key: str, as_of: int | None = None, valid_at: int | None = None
    ) -> list[Found]:
        """The facts with this key, by scope. Of disputed ones, the most trusted comes first."""
        found = await self.fetch(
            self.select(self._keyed(key), self.current(as_of, valid_at)), as_of
        )
        order = self.scopes or []
        return sorted(found, key=lambda f: (order.index(f.position[0]), -f.record.rank, f.position))

    async def history(self, key: str, limit: int = MOST_RESULTS) -> list[Found]:
        """The latest versions of a key, oldest first."""
        return (await self.latest(self._keyed(key), limit=limit))[::-1]

    async def latest(self, *filters: Filter, limit: int, as_of: int | None = None) -> list[Found]:
        query = self.select(*filters).order_by(facts.c.at.desc(), facts.c.seq.desc())
        return await self.fetch(query.limit(check_limit(limit)), as_of)

    async def with_rivals(self, found: list[Found]) -> list[Found]:
        """No reader is shown one side of a dispute alone."""
        wanted = [
            position
            for each in found
            for position in (
                each.position,
                *((each.position[0], r) for r in each.record.disputed_with),
            )
        ]
        known = {each.position: each for each in found}
        if absent := [position for position in wanted if position not in known]:
            known |= {each.position: each for each in await self.at(absent, self.current())}
        return [known[position] for position in dict.fromkeys(wanted) if position in known]

    def _keyed(self, key: str) -> Filter:
        return facts.c.line.in_([line_of(scope, key) for scope in self.scopes or ()])


def check_limit(limit: int) -> int:
    if not 0 < limit <= MOST_RESULTS:
        raise InvalidInput(f"the limit must be from 1 to {MOST_RESULTS}")
    return limit


def learnt_from(found: Collection[Found], absent: Sequence[Sighting] = ()) -> Knowledge | None:
    seen = [Sighting(f.fact.scope, f.position[1], f.record.line, f.record.until) for f in found]
    # What a derived fact needs goes on to whatever is derived from it.
    scopes = {need: None for each in found for need in (each.fact.scope, *each.record.needs)}
    tainted = any(each.record.tainted for each in found)
    return Knowledge((*seen, *absent), tuple(scopes), tainted) if found or absent else None
