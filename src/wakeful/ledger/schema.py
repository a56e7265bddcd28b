"""Every table. They are private: only the events, their content and the blobs hold any truth."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    text,
)
from sqlalchemy.schema import SchemaItem

metadata = MetaData()

# SQLite's integers have 64 bits anyway, and only INTEGER makes a primary key the row's own id.
Number = BigInteger().with_variant(Integer(), "sqlite")


def _required(name: str, type_: Any = Number) -> Column[Any]:
    return Column(name, type_, nullable=False, autoincrement=False)


def _optional(name: str, type_: Any = Number) -> Column[Any]:
    return Column(name, type_)


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


def _by_stream(name: str, *items: SchemaItem, key: str = "seq", wide: bool = False) -> Table:
    """A table keyed by a stream and a place in it. SQLite clusters narrow rows by that key."""
    return Table(
        name,
        metadata,
        _required("stream"),
        _required(key, Number if key == "seq" else LargeBinary),
        *items,
        PrimaryKeyConstraint("stream", key),
        sqlite_with_rowid=wide,
    )


fleets = Table(
    "wakeful_fleets",
    metadata,
    _required("id"),
    Column("name", Text, nullable=False, unique=True),
    PrimaryKeyConstraint("id"),
)

streams = Table(
    "wakeful_streams",
    metadata,
    _required("id"),
    _required("fleet"),
    _required("kind", Text),
    # Ordered by its bytes on both databases, so that names with one prefix are a range.
    _required("name", Text().with_variant(Text(collation="C"), "postgresql")),
    _required("agent", Text),
    _required("seq"),
    _required("hash", LargeBinary),
    _required("status", Text),
    _optional("wake_at"),
    _optional("owner", Text),
    _required("epoch"),
    _required("updated_at"),
    PrimaryKeyConstraint("id"),
    Index("wakeful_streams_by_name", "fleet", "kind", "agent", "name"),
    _partial(
        "wakeful_streams_due", "fleet", "wake_at", where="wake_at IS NOT NULL AND owner IS NULL"
    ),
    _partial(
        "wakeful_streams_lanes",
        *("fleet", "kind", "agent", "wake_at"),
        where="wake_at IS NOT NULL AND owner IS NULL",
    ),
    _partial(
        "wakeful_streams_recent", "fleet", "updated_at", "id", "agent", where="kind = 'session'"
    ),
    _partial("wakeful_streams_owned", "owner", where="owner IS NOT NULL"),
    info={"fixed": ("fleet", "kind", "name", "agent")},
)

events = _by_stream(
    "wakeful_events", _required("body", LargeBinary), CheckConstraint("seq > 0", "from_one")
)
events.info["append_only"] = True

contents = _by_stream(
    "wakeful_contents",
    _required("salt", LargeBinary),
    _optional("value", LargeBinary),
    _optional("blob", LargeBinary),
    CheckConstraint("(value IS NULL) <> (blob IS NULL)", "value_or_blob"),
    _partial("wakeful_contents_by_blob", "blob", where="blob IS NOT NULL"),
    wide=True,
)
contents.info["append_only"] = True

# A blob that has moved to S3 leaves a short pointer behind.
UNMOVED = "length(value) > 1024"

blobs = Table(
    "wakeful_blobs",
    metadata,
    _required("fleet"),
    _required("digest", LargeBinary),
    _required("value", LargeBinary),
    PrimaryKeyConstraint("fleet", "digest"),
    _partial("wakeful_blobs_unmoved", "fleet", where=UNMOVED),
)

# Objects in S3 that nothing points to, or not yet, and when each may be deleted.
loose_objects = Table(
    "wakeful_loose_objects",
    metadata,
    _required("name", LargeBinary),
    _required("fleet"),
    _required("due"),
    PrimaryKeyConstraint("name"),
)

workers = Table(
    "wakeful_workers",
    metadata,
    _required("id", Text),
    _required("fleet"),
    _required("role", Text),
    _required("lease_until"),
    PrimaryKeyConstraint("id"),
)

snapshots = Table(
    "wakeful_snapshots",
    metadata,
    _required("stream"),
    _required("seq"),
    _required("hash", LargeBinary),
    _required("state", LargeBinary),
    PrimaryKeyConstraint("stream"),
)

# Projections. Each row is a function of one stream's events, and is written with them.

# The database lets an event be deleted only where one of these covers it.
checkpoints = _by_stream("wakeful_checkpoints", _required("through"))

keys = _by_stream("wakeful_keys", _required("seq"), key="key")

runs = _by_stream(
    "wakeful_runs",
    _required("fleet"),
    _required("agent", Text),
    _required("status", Text),
    _optional("code", Text),
    _optional("account"),
    _optional("trigger", Text),
    _optional("for_user", Text),
    _required("queued_at"),
    _optional("ended_at"),
    # With the status, a day's runs are counted from an index alone.
    Index("wakeful_runs_by_agent", "fleet", "agent", "queued_at", "status"),
    Index("wakeful_runs_by_time", "fleet", "queued_at", "status"),
    _partial("wakeful_runs_open", "fleet", "status", where="ended_at IS NULL"),
)

effects = _by_stream(
    "wakeful_effects",
    _required("fleet"),
    _required("run"),
    _required("tool", Text),
    _required("effect", Text),
    _required("status", Text),
    _optional("approval", Text),
    _optional("decided_by", Text),
    _optional("expires_at"),
    _optional("approvers", Text),
    _optional("edited"),
    _optional("outcome"),
    _required("requested_at"),
    _optional("taint_agents", Text),
    Index("wakeful_effects_by_time", "fleet", "requested_at"),
    _partial("wakeful_effects_asked", "fleet", "requested_at", where="approval IS NOT NULL"),
    _partial("wakeful_effects_stuck", "fleet", "status", where="status IN ('asking', 'unknown')"),
)

alerts = _by_stream(
    "wakeful_alerts",
    _required("fleet"),
    _required("code", Text),
    _optional("run"),
    _optional("effect"),
    _required("weight", Text),
    _required("at"),
    Index("wakeful_alerts_by_time", "fleet", "at"),
)

# One row for each session, UTC day and model.
usage = _by_stream(
    "wakeful_usage",
    _required("fleet"),
    _required("agent", Text),
    _required("model", Text),
    _required("day"),
    *map(_required, ("steps", "input", "output", "cache_read", "cache_write", "usd")),
    *map(_required, ("unpriced", "unreported")),
    Index("wakeful_usage_by_day", "fleet", "day", "agent", "usd", "input", "output"),
    key="key",
)
usage.info["fixed"] = ("fleet", "agent", "model", "day")

facts = _by_stream(
    "wakeful_facts",
    _required("fleet"),
    _required("status", Text),
    _required("kind", Text),
    _optional("line", LargeBinary),
    _required("rank"),
    _optional("needs", Text),
    _optional("for_user", Text),
    _optional("run_stream"),
    _optional("run"),
    _required("at"),
    *map(_optional, ("live_from", "live_until", "valid_from", "valid_until", "expires_at")),
    _required("record", LargeBinary),
    Index("wakeful_facts_by_time", "stream", "at", "seq"),
    Index("wakeful_facts_by_kind", "stream", "kind", "at", "seq"),
    _partial("wakeful_facts_by_key", "line", "status", where="line IS NOT NULL"),
    _partial("wakeful_facts_erased", "stream", where="status = 'erased'"),
    _partial("wakeful_facts_by_run", "run_stream", "run", where="run IS NOT NULL"),
    _partial(
        "wakeful_facts_waiting", "fleet", "status", where="status IN ('disputed', 'quarantined')"
    ),
)

# Which content came of which, for erasing and rolling back.
links = _by_stream(
    "wakeful_links",
    _required("seq"),
    _required("from_stream"),
    _required("from_seq"),
    Index("wakeful_links_by_source", "from_stream", "from_seq"),
    key="key",
)

# The words of each fact that is not erased. The migration adds each database's own index of them.
fact_words = _by_stream("wakeful_fact_words", _required("words", Text), wide=True)

# A cache, and no projection. The migration makes a fact's rows go when its words do.
fact_vectors = Table(
    "wakeful_fact_vectors",
    metadata,
    *map(_required, ("stream", "seq", "model")),
    _required("sketch", LargeBinary),
    _required("point", LargeBinary),
    PrimaryKeyConstraint("stream", "seq", "model"),
)

PROJECTIONS = (checkpoints, keys, runs, effects, alerts, usage, facts, links, fact_words)
