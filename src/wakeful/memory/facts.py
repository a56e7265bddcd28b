"""Facts. Each scope is a stream, so a write commits with the step that made it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from wakeful.clock import to_datetime
from wakeful.engine import topics
from wakeful.engine.events import Origin, Value
from wakeful.errors import InvalidInput
from wakeful.ledger import schema
from wakeful.ledger.content import fingerprint
from wakeful.ledger.events import ContentErased, Event, EventData, Position, event_type
from wakeful.ledger.ids import public_id
from wakeful.ledger.streams import Kind, Row
from wakeful.ledger.transaction import Stream, Transaction
from wakeful.memory.words import index_entry
from wakeful.names import check_label

LONGEST_FACT = 100_000


@dataclass(frozen=True)
class Fact:
    id: str
    scope: str
    key: str | None
    text: str
    author: str
    at: datetime


class Statement(Value, frozen=True):
    """The content of a fact."""

    text: str


@event_type("fact.remembered")
class FactRemembered(EventData, frozen=True):
    author: str
    key: str | None = None
    supersedes: int | None = None


class Scope(Value, frozen=True):
    """A scope may hold any number of facts, so they are found by key and not held here."""


def _project(agent: str, before: Scope, after: Scope, event: Event) -> Iterator[Row]:
    match event.data:
        case FactRemembered(_, key, supersedes):
            values = {"key": key, "supersedes": supersedes, "at": event.at}
            yield Row(schema.facts, event.seq, values)
            if not event.erased:
                found_by = index_entry(f"{key or ''} {event.read(Statement).text}")
                yield Row(schema.fact_words, event.seq, {"words": found_by})
            if supersedes is not None:
                yield Row(schema.fact_words, supersedes, None)
        case ContentErased(erased):
            yield from (Row(schema.fact_words, seq, None) for seq in erased)


MEMORY = Kind("memory", Scope(), lambda scope, event: scope, project=_project)


def key_of(key: str) -> bytes:
    return fingerprint("fact", key)


def remember(
    tx: Transaction,
    scope: Stream[Scope],
    text: str,
    key: str | None,
    author: str,
    *,
    user: str | None = None,
    origin: Origin = Origin(),  # noqa: B008
    causes: tuple[Position, ...] = (),
) -> Fact:
    """Add a fact. It supersedes the one with its key, and repeating a fact adds no copy."""
    if not text.strip() or len(text) > LONGEST_FACT:
        raise InvalidInput(f"a fact must have 1 to {LONGEST_FACT:,} characters")
    lookup = fingerprint("text", scope.id, text) if key is None else key_of(check_label("key", key))
    current = None if (seq := scope.find(lookup)) is None else scope.event(seq)
    if current is None or current.erased or current.read(Statement).text != text:
        data = FactRemembered(author, key, seq)
        current = scope.append(data, Statement(text), user=user, key=lookup, causes=causes)
        fact, news = fact_of(scope.name, current), topics.Published(origin)
        cause = (scope.id, current.seq)
        topics.publish(tx, topics.FACTS + scope.name, fact, news, user=user, causes=(cause,))
    return fact_of(scope.name, current)


def fact_of(scope: str, event: Event) -> Fact:
    data = event.data
    assert isinstance(data, FactRemembered)
    id_ = public_id("fact", event.stream, event.seq)
    return Fact(
        id_, scope, data.key, event.read(Statement).text, data.author, to_datetime(event.at)
    )
