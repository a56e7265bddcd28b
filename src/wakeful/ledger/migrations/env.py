"""Alembic's entry point. The caller's transaction covers the whole upgrade."""

from alembic import context

from wakeful.ledger.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
