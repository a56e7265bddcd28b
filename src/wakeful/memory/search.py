"""Reads memory. Every query names its scopes, and they are applied before any ranking."""

from collections.abc import Sequence

from sqlalchemy import BindParameter, bindparam, select, text

from wakeful.errors import InvalidInput
from wakeful.ledger import schema
from wakeful.ledger.store import Ledger
from wakeful.memory.facts import MEMORY, Fact, fact_of, key_of
from wakeful.memory.words import query_terms

MOST_RESULTS = 1000

_SEARCH = {
    "sqlite": """SELECT w.stream, w.seq FROM wakeful_fact_index
        CROSS JOIN wakeful_fact_words w ON w.id = wakeful_fact_index.rowid
        WHERE wakeful_fact_index MATCH :query AND w.stream IN :scopes
        ORDER BY wakeful_fact_index.rank, w.seq DESC LIMIT :limit""",
    "postgresql": """SELECT stream, seq FROM wakeful_fact_words, to_tsquery('english', :query) query
        WHERE lexemes @@ query AND stream IN :scopes
        ORDER BY ts_rank(lexemes, query, 1) DESC, seq DESC LIMIT :limit""",
}


async def search(ledger: Ledger, scopes: Sequence[str], query: str, limit: int) -> list[Fact]:
    """Live facts that share a word with the query, best first. With no query, the latest ones."""
    if not 0 < limit <= MOST_RESULTS:
        raise InvalidInput(f"the limit must be from 1 to {MOST_RESULTS}")
    names, dialect = _by_id(ledger, scopes), ledger.database.dialect
    if not query.strip():
        live, facts = schema.fact_words, schema.facts
        rows = await ledger.database.fetch(
            select(live.c.stream, live.c.seq)
            .join(facts, (facts.c.stream == live.c.stream) & (facts.c.seq == live.c.seq))
            .where(live.c.stream.in_(names))
            .order_by(facts.c.at.desc(), facts.c.seq.desc())
            .limit(limit)
        )
    elif terms := query_terms(query):
        either = " OR ".join(f'"{t}"' for t in terms) if dialect == "sqlite" else " | ".join(terms)
        among: BindParameter[list[int]] = bindparam("scopes", list(names), expanding=True)
        statement = text(_SEARCH[dialect]).bindparams(among, query=either, limit=limit)
        rows = await ledger.database.fetch(statement)
    else:
        return []
    return await _facts(ledger, names, [(row.stream, row.seq) for row in rows])


async def get(ledger: Ledger, scopes: Sequence[str], key: str) -> list[Fact]:
    """The current fact with this key in each scope, in the order of the scopes."""
    names, keys = _by_id(ledger, scopes), schema.keys
    rows = await ledger.database.fetch(
        select(keys.c.stream, keys.c.seq).where(keys.c.stream.in_(names), keys.c.key == key_of(key))
    )
    found = {row.stream: row.seq for row in rows}
    return await _facts(ledger, names, [(id_, found[id_]) for id_ in names if id_ in found])


def _by_id(ledger: Ledger, scopes: Sequence[str]) -> dict[int, str]:
    return {ledger.id_of(MEMORY, scope): scope for scope in scopes}


async def _facts(ledger: Ledger, names: dict[int, str], at: list[tuple[int, int]]) -> list[Fact]:
    events = await ledger.events_at(at)
    return [fact_of(names[place[0]], events[place]) for place in at if not events[place].erased]
