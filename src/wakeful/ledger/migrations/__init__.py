"""Creates and upgrades the schema. Alembic is loaded only when there is something to do."""

import threading
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from wakeful.errors import StoreError
from wakeful.ledger.database import Database

VERSION = "0001"
VERSION_TABLE = "wakeful_version"

# Alembic keeps the running migration in module globals.
_one_at_a_time = threading.Lock()


async def bring_up_to_date(database: Database) -> None:
    found = await database.inspect(_version)
    if found is not None and found > VERSION:
        raise StoreError(
            f"the database {database.shown_as} has format {found}, which a later Wakeful wrote; "
            f"this one reads up to {VERSION}, so upgrade it",
            code="newer_database",
        )
    if found != VERSION:
        await database.transact(_upgrade)


def _version(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    version: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    return version


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('wakeful migration'))"))
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _one_at_a_time:
        command.upgrade(config, VERSION)
