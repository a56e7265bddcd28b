"""The ledger on PostgreSQL, which does all coordination between machines.

No state is kept in a connection between transactions, apart from LISTEN.
"""

import asyncio
import contextlib
import functools
import re
from collections.abc import AsyncIterator, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from sqlalchemy import Connection, LargeBinary, Table, Text, create_engine, text

from wakeful.errors import InvalidInput, StoreError
from wakeful.ledger import schema
from wakeful.ledger.changes import Changes, Values, conflict_clause, insert_into
from wakeful.ledger.database import (
    HEAD_COLUMNS,
    LOCK_WAIT,
    THREADS,
    Database,
    HeadRow,
    Locked,
    Transient,
)

CHANNEL = "wakeful"

# A stalled process must not keep its locks, and an answer must mean that the commit is on disk.
_GUARDS = f"""SELECT set_config('idle_in_transaction_session_timeout', '10s', true),
    set_config('lock_timeout', '{LOCK_WAIT:.0f}s', true),
    CASE current_setting('synchronous_commit')
    WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"""

# A stream that does not exist has no row to lock, so one of 1,024 advisory locks stands in for it.
# They come before any row lock, in order. The first number marks them as Wakeful's.
_LOCK_ABSENT = """SELECT pg_advisory_xact_lock(2002873189, slot) FROM (
    SELECT DISTINCT (w.id & 1023)::int AS slot FROM unnest({ids}) w(id)
    WHERE (SELECT 1 FROM wakeful_streams s WHERE s.id = w.id) IS NULL ORDER BY 1) slots"""

# With a bare @ or / in the password, the driver would take the rest of it for a host or a name.
_UNAMBIGUOUS = re.compile(r"postgresql://([^@/]*@)?[^@?]*(\?.*)?")

_DEFAULTS = {
    "client_encoding": "utf8",
    "application_name": "wakeful",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
}


class Postgres(Database):
    def __init__(self, url: str) -> None:
        given = _parse(url)
        self.options: dict[str, Any] = {**_DEFAULTS, **given, "prepare_threshold": None}
        engine = create_engine(
            "postgresql+psycopg://",
            creator=lambda: psycopg.connect(**self.options),
            pool_size=THREADS,
            use_native_hstore=False,
        )
        place = f"{given.get('host', 'localhost')}:{given.get('port', 5432)}"
        super().__init__(engine, f"postgresql://{place}/{given.get('dbname', '')}")
        self.link = self._link = _Link(self)

    def _begin(self, connection: Connection, purpose: str) -> None:
        match purpose:
            case "read":
                connection.execution_options(isolation_level="AUTOCOMMIT")
            case "snapshot":
                connection.execution_options(isolation_level="REPEATABLE READ")
            case _:
                connection.execution_options(isolation_level="READ COMMITTED")
                connection.exec_driver_sql(_GUARDS)

    def explain(self, error: BaseException) -> StoreError:
        state = getattr(error, "sqlstate", None) or ""
        cause = str(error).strip().partition("\n")[0].rpartition("failed: ")[2]
        message = f"cannot use the database {self.shown_as}: {cause}"
        lost = isinstance(error, psycopg.OperationalError | psycopg.InterfaceError) and not state
        # Connection lost, deadlock, shut down, idle too long, and now a standby.
        if lost or state.startswith(("08", "40", "57P", "25P03", "25006")):
            return Transient(message)
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return Locked(message)
        if isinstance(error, psycopg.IntegrityError):
            return StoreError(f"{message}; run `wakeful verify`")
        return StoreError(message)

    async def scrub(self) -> str | None:
        # ANALYZE replaces the sample values that the planner keeps.
        tables = ", ".join(schema.metadata.tables)
        refusals: list[str | None] = []
        try:
            async with await self.connect() as connection:
                connection.add_notice_handler(lambda told: refusals.append(told.message_primary))
                await connection.execute(f"VACUUM (ANALYZE) {tables}".encode())
        except psycopg.Error as error:
            raise self.explain(error) from error
        return f"PostgreSQL did not vacuum every table: {refusals[0]}" if refusals else None

    async def time(self) -> int:
        query = text("SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint")
        return int((await self.fetch(query))[0][0])

    async def changes_elsewhere(self) -> AsyncIterator[None]:
        while True:
            with contextlib.suppress(psycopg.Error):
                async with await self.connect() as connection:
                    await connection.execute(f"LISTEN {CHANNEL}")
                    yield
                    async for notice in connection.notifies():
                        if notice.pid != self._link.pid:
                            yield
            await asyncio.sleep(1)

    async def connect(self) -> psycopg.AsyncConnection[Any]:
        return await psycopg.AsyncConnection.connect(autocommit=True, **self.options)


def _parse(url: str) -> dict[str, Any]:
    # The driver's message would repeat the URL, password and all.
    with contextlib.suppress(psycopg.Error, UnicodeError):
        given = conninfo_to_dict(url)
        if _UNAMBIGUOUS.fullmatch(url) and re.fullmatch("[0-9,]*", str(given.get("port", ""))):
            return given
    raise InvalidInput(
        "the database URL is malformed; write postgresql://USER:PASSWORD@HOST:PORT/NAME, "
        "with %40 for @, %2F for / and %25 for % in the password"
    )


class _Link:
    def __init__(self, database: Postgres) -> None:
        self._database = database
        self._connection: psycopg.AsyncConnection[Any] | None = None
        self.pid = 0

    async def open(self) -> None:
        """The first batch connects, so that a command which only reads never has to."""

    async def begin(
        self, locked: Sequence[int], observed: Sequence[int], unseen: Sequence[int]
    ) -> list[HeadRow]:
        # Only here: a new connection in the middle of a batch would write without the locks.
        if self._connection is None:
            try:
                self._connection = await self._database.connect()
            except psycopg.Error as error:
                raise self._database.explain(error) from error
            self.pid = self._connection.info.backend_pid
        select = f"SELECT {HEAD_COLUMNS} FROM wakeful_streams WHERE id = ANY"
        statements = [
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            _GUARDS,
            *([_LOCK_ABSENT.format(ids=_array(unseen))] if unseen else []),
            f"{select} ({_array(locked)}) ORDER BY id FOR UPDATE",
            f"{select} ({_array(observed)})",
        ]
        cursor, rows = await self._execute(";".join(statements)), []
        for result in (-2, -1):
            rows += await (await cursor.set_result(result)).fetchall()
        return list(map(HeadRow._make, rows))

    async def join(self, query: str, pairs: Sequence[Values]) -> list[Values]:
        second = "bytea" if isinstance(pairs[0][1], bytes) else "bigint"
        wanted = f"unnest(%b::bigint[], %b::{second}[]) AS w(column1, column2)"
        cursor = await self._execute(query.format(wanted=wanted), _columns(pairs), binary=True)
        return await cursor.fetchall()

    async def commit(self, changes: Changes, *, announce: bool) -> None:
        tables = tuple(table for table, rows in changes.put.items() if rows)
        values = [column for t in tables for column in _columns(list(changes.put[t].values()))]
        await self._execute(_insert_all(tables), values)
        for table, keys in changes.drop.items():
            if keys:
                place = table.columns[1]
                await self._execute(
                    f"DELETE FROM {table.name} WHERE (stream, {place.name}) IN"
                    f" (SELECT * FROM unnest(%b::bigint[], %b::{_array_type(place.type)}))",
                    _columns(sorted(keys)),
                )
        await self._execute(f"NOTIFY {CHANNEL}; COMMIT" if announce else "COMMIT")

    async def end(self) -> None:
        if self._connection is None:
            return
        status = self._connection.pgconn.transaction_status
        if status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            with contextlib.suppress(StoreError):
                await self._execute("ROLLBACK")
        elif status != TransactionStatus.IDLE:
            await self.close()

    async def close(self) -> None:
        if (connection := self._connection) is not None:
            self._connection = None
            await connection.close()

    async def _execute(
        self, statement: str, values: Sequence[object] | None = None, *, binary: bool = False
    ) -> psycopg.AsyncCursor[Any]:
        assert self._connection is not None
        try:
            return await self._connection.execute(statement.encode(), values, binary=binary)
        except psycopg.Error as error:
            await self.close()
            raise self._database.explain(error) from error


def _array(ids: Sequence[int]) -> str:
    return f"'{{{','.join(map(str, ids))}}}'::bigint[]"


def _columns(rows: Sequence[Values]) -> list[list[object]]:
    return list(map(list, zip(*rows, strict=True)))


@functools.cache
def _insert_all(tables: tuple[Table, ...]) -> str:
    """One statement for all tables, with each column passed as an array."""
    inserts = []
    for table in tables:
        arrays = ", ".join(f"%b::{_array_type(column.type)}" for column in table.columns)
        # Streams share blobs, so these are locked in one order everywhere, as heads are.
        order = " ORDER BY 1, 2" if table is schema.blobs else ""
        inserts.append(
            f"put_{table.name} AS ({insert_into(table)} SELECT * FROM unnest({arrays})"
            f"{order}{conflict_clause(table)})"
        )
    return f"WITH {', '.join(inserts)} SELECT"


def _array_type(column_type: object) -> str:
    if isinstance(column_type, LargeBinary):
        return "bytea[]"
    return "text[]" if isinstance(column_type, Text) else "bigint[]"
