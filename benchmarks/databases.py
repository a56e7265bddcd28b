"""Fresh databases, each syncing every commit to disk."""

import contextlib
import tempfile

from tests.servers.postgres import PostgresServer
from tests.servers.process import NotInstalled


@contextlib.contextmanager
def fresh_sqlite():
    with tempfile.TemporaryDirectory(prefix="wakeful-bench-") as folder:
        yield f"sqlite:///{folder}/wakeful.db"


@contextlib.contextmanager
def available(only=None):
    """By name, a function that opens a fresh database and yields its URL."""
    with contextlib.ExitStack() as stack:
        databases = {} if only == "postgres" else {"SQLite": fresh_sqlite}
        if only != "sqlite":
            try:
                databases["PostgreSQL"] = stack.enter_context(PostgresServer()).database
            except NotInstalled as reason:
                print(f"Leaving out PostgreSQL: {reason}")
        yield databases
