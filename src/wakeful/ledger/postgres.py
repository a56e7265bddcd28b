"""The ledger on PostgreSQL, which does all coordination between machines.

No state is kept in a connection between transactions, apart from LISTEN.
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from sqlalchemy import Connection, LargeBinary, Table, Text, create_engine, text

from wakeful.errors import InvalidInput, StoreError
from wakeful.ledger import schema
from wakeful.ledger.changes import Changes, Values, conflict_clause, insert_into
from wakeful.ledger.database import HEAD_COLUMNS, THREADS, Database, HeadRow, Transient

CHANNEL = "wakeful"

# A stalled process must not keep its locks, and an answer must mean that the commit is on disk.
_GUARDS = """SELECT set_config('idle_in_transaction_session_timeout', '10s', true),
    CASE current_setting('synchronous_commit')
    WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"""

_DEFAULTS = {
    "application_name": "wakeful",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
}


class Postgres(Database):
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            # The driver's message would repeat the URL, password and all.
            raise InvalidInput(
                "the database URL is malformed; write postgresql://USER:PASSWORD@HOST:PORT/NAME"
            ) from None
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

    def explain(self, error: BaseException) -> StoreError:
        state = getattr(error, "sqlstate", None) or ""
        cause = str(error).strip().partition("\n")[0].rpartition("failed: ")[2]
        message = f"cannot use the database {self.shown_as}: {cause}"
        lost = isinstance(error, psycopg.OperationalError | psycopg.InterfaceError) and not state
        # Connection lost, deadlock, shut down, idle too long, now a standby, and a race to create.
        if lost or state.startswith(("08", "40", "57P", "25P03", "25006", "23505")):
            return Transient(message)
        return StoreError(message)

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

    async def close(self) -> None:
        await self._link.close()
        await super().close()


class _Link:
    def __init__(self, database: Postgres) -> None:
        self._database = database
        self._connection: psycopg.AsyncConnection[Any] | None = None
        self.pid = 0

    async def begin(self, locked: Sequence[int], observed: Sequence[int]) -> list[HeadRow]:
        # One round trip. A stream that does not exist has no row to lock: two writers that both
        # create it collide on its first event, and the loser tries again.
        select = f"SELECT {HEAD_COLUMNS} FROM wakeful_streams WHERE id = ANY"
        cursor = await self._execute(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {_GUARDS};"
            f"{select} (ARRAY{list(locked)}::bigint[]) ORDER BY id FOR UPDATE;"
            f"{select} (ARRAY{list(observed)}::bigint[])"
        )
        rows = []
        for result in (2, 3):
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
                await self._execute(
                    f"DELETE FROM {table.name} WHERE (stream, seq) IN"
                    " (SELECT * FROM unnest(%b::bigint[], %b::bigint[]))",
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
        try:
            if self._connection is None:
                self._connection = await self._database.connect()
                self.pid = self._connection.info.backend_pid
            return await self._connection.execute(statement.encode(), values, binary=binary)
        except psycopg.Error as error:
            await self.close()
            raise self._database.explain(error) from error


def _columns(rows: Sequence[Values]) -> list[list[object]]:
    return list(map(list, zip(*rows, strict=True)))


@functools.cache
def _insert_all(tables: tuple[Table, ...]) -> str:
    """One statement for all tables, with each column passed as an array."""
    inserts = []
    for table in tables:
        arrays = ", ".join(f"%b::{_array_type(column.type)}" for column in table.columns)
        # New streams go in in one order everywhere, as the locks on existing ones do.
        order = " ORDER BY 1, 2" if table in (schema.streams, schema.events, schema.blobs) else ""
        inserts.append(
            f"put_{table.name} AS ({insert_into(table)} SELECT * FROM unnest({arrays})"
            f"{order}{conflict_clause(table)})"
        )
    return f"WITH {', '.join(inserts)} SELECT"


def _array_type(column_type: object) -> str:
    if isinstance(column_type, LargeBinary):
        return "bytea[]"
    return "text[]" if isinstance(column_type, Text) else "bigint[]"
