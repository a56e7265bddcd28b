"""Folds each stream from its first event, to check the tables against the log or to remake them."""

from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection, Row, delete, insert, select, union, update

from wakeful.errors import StoreError
from wakeful.ledger import schema
from wakeful.ledger.changes import Changes, column_names
from wakeful.ledger.content import salted_digest
from wakeful.ledger.events import ContentErased, Event, Unreadable, hash_of, unseal
from wakeful.ledger.schema import events, snapshots, streams
from wakeful.ledger.store import PAGE, Ledger
from wakeful.ledger.streams import Head, rows_of

STREAMS_AT_ONCE = 50


@dataclass(frozen=True)
class Fault:
    stream: str
    message: str


@dataclass(frozen=True)
class Audit:
    streams: int
    events: int
    faults: tuple[Fault, ...]

    @property
    def ok(self) -> bool:
        return not self.faults


@dataclass
class _Refolded:
    head: Head[Any]
    rows: Changes
    faults: list[str] = field(default_factory=list)
    at_snapshot: Head[Any] | None = None


async def verify(ledger: Ledger) -> Audit:
    """Check every hash and digest, and compare every projection with the log. It only reads."""
    audit = await _each_stream(ledger, _compare, write=False)
    return Audit(audit.streams, audit.events, audit.faults + await _headless(ledger))


async def rebuild(ledger: Ledger) -> Audit:
    """Make projections and snapshots again. A stream whose log is damaged is left as it is."""
    return await _each_stream(ledger, _replace, write=True)


_Job = Callable[[Ledger, Connection, Row[Any], _Refolded], list[str]]


async def _each_stream(ledger: Ledger, job: _Job, *, write: bool) -> Audit:
    def work(ids: list[int], connection: Connection) -> list[tuple[int, list[Fault]]]:
        heads = select(streams).where(streams.c.id.in_(ids)).order_by(streams.c.id)
        done = []
        for row in connection.execute(heads.with_for_update() if write else heads).all():
            try:
                refolded = _refold(ledger, connection, row)
                faults = refolded.faults or job(ledger, connection, row, refolded)
            except StoreError as error:
                faults = [str(error).removesuffix("; run `wakeful verify`")]
            done.append((row.seq, [Fault(f"{row.kind} {row.name}", fault) for fault in faults]))
        return done

    run = ledger.database.transact if write else ledger.database.inspect
    done = [each async for ids in _pages(ledger) for each in await run(partial(work, ids))]
    faults = tuple(fault for _, found in done for fault in found)
    return Audit(len(done), sum(count for count, _ in done), faults)


async def _pages(ledger: Ledger) -> AsyncIterator[list[int]]:
    query = select(streams.c.id).where(streams.c.fleet + 0 == ledger.fleet).order_by(streams.c.id)
    last = -1
    while rows := await ledger.database.fetch(
        query.where(streams.c.id > last).limit(STREAMS_AT_ONCE)
    ):
        last = rows[-1].id
        yield [row.id for row in rows]


async def _headless(ledger: Ledger) -> tuple[Fault, ...]:
    """Rows of this fleet that name a stream which is gone."""
    strays = union(
        *(
            select(table.c.stream).where(
                table.c.fleet == ledger.fleet, table.c.stream.not_in(select(streams.c.id))
            )
            for table in schema.PROJECTIONS
            if "fleet" in table.c
        )
    )
    rows = await ledger.database.fetch(strays)
    return tuple(Fault(f"stream {stream}", "its head is missing") for (stream,) in rows)


def _stored(ledger: Ledger, connection: Connection, stream: int) -> Iterator[Row[Any]]:
    query = ledger.with_content().where(events.c.stream == stream).order_by(events.c.seq)
    last = 0
    while page := connection.execute(query.where(events.c.seq > last).limit(PAGE)).all():
        yield from page
        last = page[-1].seq


def _refold(ledger: Ledger, connection: Connection, row: Row[Any]) -> _Refolded:
    if (kind := ledger.folds.kinds.get(row.kind)) is None:
        raise Unreadable("this kind of stream was written by a later Wakeful; upgrade this one")
    result = _Refolded(ledger.folds.start(row.id, kind, row.name), Changes(ledger.fleet))
    snapshot_seq = connection.scalar(select(snapshots.c.seq).where(snapshots.c.stream == row.id))
    absent: set[int] = set()
    for stored in _stored(ledger, connection, row.id):
        before, event = result.head, unseal(stored.body, stored.content)
        place = (row.id, before.seq + 1)
        if (row.id, stored.seq) != place or (event.stream, event.seq) != place:
            raise Unreadable(f"event {before.seq + 1} is missing or out of place")
        if event.previous != before.hash:
            raise Unreadable(f"the hash chain breaks between events {before.seq} and {event.seq}")
        result.faults += _check_content(event, stored.salt, absent)
        result.head = ledger.folds.step(before, event, hash_of(stored.body))
        for change in rows_of(before, result.head, event):
            result.rows.add_row(row.id, change)
        if event.seq == snapshot_seq:
            result.at_snapshot = result.head
    result.faults += [f"the content of event {seq} is gone, unrecorded" for seq in sorted(absent)]
    if (result.head.seq, result.head.hash) != (row.seq, row.hash):
        result.faults.append(f"the log ends at event {result.head.seq} and does not match its head")
    result.head = replace(result.head, owner=row.owner, epoch=row.epoch)
    result.rows.add_head(result.head)
    return result


def _check_content(event: Event, salt: bytes | None, absent: set[int]) -> list[str]:
    if isinstance(event.data, ContentErased):
        absent.difference_update(event.data.events)
    if event.content is None or salt is None:
        if event.digest is not None:
            absent.add(event.seq)
    elif salted_digest(salt, event.content) != event.digest:
        return [f"the content of event {event.seq} has been altered"]
    return []


def _compare(ledger: Ledger, connection: Connection, row: Row[Any], made: _Refolded) -> list[str]:
    differing = []
    if tuple(row) != made.rows.put[streams][row.id]:
        differing.append(streams)
    for table in schema.PROJECTIONS:
        stored = connection.execute(select(table).where(table.c.stream == row.id))
        if set(map(tuple, stored)) != set(made.rows.put[table].values()):
            differing.append(table)
    snapshot = connection.execute(select(snapshots).where(snapshots.c.stream == row.id)).first()
    if snapshot is not None:
        start = ledger.folds.start(row.id, made.head.kind, row.name)
        held, true = ledger.folds.restore(start, *snapshot[1:]), made.at_snapshot or start
        if held is not start and (
            (held.hash, held.state, held.facets) != (true.hash, true.state, true.facets)
        ):
            differing.append(snapshots)
    return [f"{table.name} differs from the log; run `wakeful rebuild`" for table in differing]


def _replace(ledger: Ledger, connection: Connection, row: Row[Any], made: _Refolded) -> list[str]:
    made.rows.add_snapshot_if_due(made.head, ledger.folds)
    for table in (*schema.PROJECTIONS, snapshots):
        connection.execute(delete(table).where(table.c.stream == row.id))
        if rows := made.rows.put[table].values():
            names = column_names(table)
            connection.execute(insert(table), [dict(zip(names, r, strict=True)) for r in rows])
    head = dict(zip(column_names(streams), made.rows.put[streams][row.id], strict=True))
    connection.execute(update(streams).where(streams.c.id == row.id).values(head))
    return []
