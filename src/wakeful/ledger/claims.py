"""Who is working on which stream.

A worker holds one lease for all its claims. Each claim raises the stream's epoch, so a worker that
has lost a stream finds out under the lock, before it can decide anything.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, delete, exists, func, insert, select, update

from wakeful.ledger.schema import streams, workers
from wakeful.ledger.store import Ledger


class Claim(NamedTuple):
    id: int
    kind: str
    name: str
    epoch: int


class Lease(NamedTuple):
    worker: str
    role: str
    until: int


@dataclass(frozen=True)
class Reach:
    """The streams that a worker is willing to take."""

    kinds: Collection[str]
    only: Collection[int] | None = None
    except_agents: Collection[str] = ()
    except_streams: Collection[int] = ()


class Claims:
    def __init__(self, ledger: Ledger) -> None:
        self._database, self._fleet = ledger.database, ledger.fleet

    async def next_due(self, reach: Reach) -> int | None:
        query = select(streams.c.wake_at).where(self._free(reach)).order_by(streams.c.wake_at)
        rows = await self._database.fetch(query.limit(1))
        return rows[0].wake_at if rows else None

    async def take_due(self, worker: str, reach: Reach, now: int, limit: int) -> list[Claim]:
        due = (
            select(streams.c.id)
            .where(self._free(reach), streams.c.wake_at <= now)
            .order_by(streams.c.wake_at)
            .limit(limit)
            .with_for_update(skip_locked=True)
            .cte("due")
            .prefix_with("MATERIALIZED", dialect="postgresql")
        )
        take = (
            update(streams)
            .where(streams.c.id.in_(select(due.c.id)))
            .values(owner=worker, epoch=streams.c.epoch + 1)
            .returning(streams.c.id, streams.c.kind, streams.c.name, streams.c.epoch)
        )
        rows = await self._database.transact(lambda connection: connection.execute(take).all())
        return sorted(map(Claim._make, rows))

    async def held_by(self, worker: str) -> dict[Claim, int]:
        """A worker's claims, each with its stream's latest sequence number."""
        columns = (streams.c.id, streams.c.kind, streams.c.name, streams.c.epoch, streams.c.seq)
        rows = await self._database.fetch(select(*columns).where(self._held(worker)))
        return {Claim._make(row[:4]): row.seq for row in rows}

    async def give_back(self, worker: str, stream: int) -> None:
        """Let go of a stream without reading it."""
        mine = update(streams).where(streams.c.id == stream, self._held(worker))
        await self._database.transact(lambda link: link.execute(mine.values(owner=None)))

    async def renew(self, lease: Lease) -> None:
        def renew(connection: Connection) -> None:
            mine = update(workers).where(workers.c.id == lease.worker)
            if not connection.execute(mine.values(lease_until=lease.until)).rowcount:
                connection.execute(
                    insert(workers).values(
                        id=lease.worker, fleet=self._fleet, role=lease.role, lease_until=lease.until
                    )
                )

        await self._database.transact(renew)

    async def leases(self) -> list[Lease]:
        query = select(workers.c.id, workers.c.role, workers.c.lease_until)
        rows = await self._database.fetch(query.where(workers.c.fleet == self._fleet))
        return sorted(map(Lease._make, rows))

    async def ownerless(self) -> list[str]:
        """Workers with claims but no lease: they took more work after being given up for lost."""
        leased = exists().where(workers.c.id == streams.c.owner)
        query = select(func.distinct(streams.c.owner)).where(
            streams.c.owner.is_not(None), streams.c.fleet + 0 == self._fleet, ~leased
        )
        return sorted(owner for (owner,) in await self._database.fetch(query))

    async def evict(self, worker: str) -> None:
        """End a worker's lease and free all its streams."""
        held = select(streams.c.id).where(self._held(worker))

        def evict(connection: Connection) -> None:
            connection.execute(held.order_by(streams.c.id).with_for_update()).all()
            connection.execute(update(streams).where(self._held(worker)).values(owner=None))
            connection.execute(
                delete(workers).where(workers.c.id == worker, workers.c.fleet == self._fleet)
            )

        await self._database.transact(evict)

    def _held(self, worker: str) -> ColumnElement[bool]:
        # The sum keeps the planner from starting at the fleet's streams instead of the worker's.
        return and_(streams.c.owner == worker, streams.c.fleet + 0 == self._fleet)

    def _free(self, reach: Reach) -> ColumnElement[bool]:
        terms: list[ColumnElement[bool]] = [
            streams.c.fleet == self._fleet,
            streams.c.wake_at.is_not(None),
            streams.c.owner.is_(None),
            # As an expression, so that the planner stays with the index of due streams.
            (streams.c.kind + "").in_(reach.kinds),
        ]
        if reach.only is not None:
            terms.append(streams.c.id.in_(reach.only))
        if reach.except_agents:
            terms.append(streams.c.agent.not_in(reach.except_agents))
        if reach.except_streams:
            terms.append(streams.c.id.not_in(reach.except_streams))
        return and_(*terms)
