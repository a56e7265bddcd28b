"""Which of a query's words each fact has, and how rare each word is.

The database only lists facts. They are counted here, from those that the reader may see, so both
databases rank alike and no hidden fact sways the order.
"""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import (
    BigInteger,
    Connection,
    Select,
    Text,
    bindparam,
    case,
    column,
    func,
    literal_column,
    select,
    table,
)

from wakeful.ledger.events import Position
from wakeful.ledger.schema import fact_words
from wakeful.memory.reading import Filter, remembered

# So many of the latest events are read outright. They are all there is in most scopes, and in a
# larger one they are the sample that shows how common a word is.
LATEST = 1000
MOST_SCOPES_READ = 16
# So many older facts are taken from the index, in equal shares for the query's words.
OLDER = 1500
LEAST_SHARE = 50
MOST_COMMON_WORDS = 5

# With no statistics yet, as after an import, the planner would sooner read the whole table.
_USE_INDEXES = "SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)"

_stream, _seq, _words = fact_words.c.stream, fact_words.c.seq, fact_words.c.words
_ZERO, _COMMA = literal_column("0", BigInteger), literal_column("','", Text)


Match = tuple[int, int]
"""A fact's length, and a number whose bit N is set if it has the query's term N."""


@dataclass
class Matches:
    found: dict[Position, Match] = field(default_factory=dict)
    facts: float = 0
    usual_length: float = 1
    facts_with: list[float] = field(default_factory=list)
    """For each term."""


def match(
    connection: Connection,
    terms: Sequence[str],
    heads: Mapping[int, int],
    admitted: Filter,
    limit: int,
) -> Matches:
    """`heads` has each scope's latest event, and `admitted` is a filter on `fact_words`."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(_USE_INDEXES)
    lister, sample = _Lister(connection, terms, admitted), dict[Position, Match]()
    facts, unread = 0.0, dict(heads)
    for stream, count in _shares(heads).items():
        latest = lister.latest(stream, heads[stream] - count)
        sample |= latest
        facts += len(latest) * heads[stream] / count
        if count == heads[stream]:
            del unread[stream]
    facts += sum(itertools.islice(heads.values(), MOST_SCOPES_READ, None))
    found = {place: each for place, each in sample.items() if each[1]}
    sampled, common = _tally(found, len(terms)), set[int]()
    scale = facts / max(len(sample), 1)
    if unread:
        share = max(OLDER // len(terms), LEAST_SHARE, limit)
        for number, term in enumerate(terms):
            # The latest facts have enough of a very common word, and no list would be complete.
            if sampled[number] < max(limit, 10) or sampled[number] * scale < 2 * share:
                found |= (older := lister.having([[term]], list(unread), share))
                if len(older) < share:
                    continue
            common.add(number)
        rarest = sorted(common, key=lambda number: (sampled[number], number))[:MOST_COMMON_WORDS]
        found |= lister.having_most([terms[n] for n in rarest], list(unread), share, limit)
    counts: list[float] = [*_tally(found, len(terms))]
    for number in common:
        # Half at most, since the latest facts may all be about one thing.
        counts[number] = max(share, min(sampled[number] * scale, facts / 2))
    lengths = [length for length, _ in (sample or found).values()] or [1]
    return Matches(found, max(facts, len(found)), math.fsum(lengths) / len(lengths), counts)


def _shares(heads: Mapping[int, int]) -> dict[int, int]:
    """How many events to read of each scope. What a small one leaves goes to the larger ones."""
    chosen = sorted(itertools.islice(heads, MOST_SCOPES_READ), key=lambda stream: heads[stream])
    shares, left = {}, LATEST
    for place, stream in enumerate(chosen):
        shares[stream] = min(heads[stream], left // (len(chosen) - place))
        left -= shares[stream]
    return shares


def _tally(found: Mapping[Position, Match], terms: int) -> list[int]:
    kinds = Counter(bits for _, bits in found.values())
    return [sum(n for bits, n in kinds.items() if bits >> term & 1) for term in range(terms)]


class _Lister:
    def __init__(self, connection: Connection, terms: Sequence[str], admitted: Filter) -> None:
        self._connection, self._sqlite = connection, connection.dialect.name == "sqlite"
        self._shape = (self._sqlite, len(terms), admitted)
        self._values = {f"term{number}": f" {term} " for number, term in enumerate(terms)}

    def latest(self, stream: int, after: int) -> dict[Position, Match]:
        return self._list(_latest(*self._shape), scope=stream, after=after)

    def having(
        self, groups: Iterable[Sequence[str]], scopes: list[int], most: int
    ) -> dict[Position, Match]:
        """Facts with all the terms of any one group. A term is only ASCII letters and digits."""
        both, either = (" AND ", " OR ") if self._sqlite else (" & ", " | ")
        wanted = either.join(f"({both.join(group)})" for group in groups)
        query = _indexed(*self._shape, len(scopes) <= MOST_SCOPES_READ)
        return self._list(query, wanted=wanted, scopes=scopes, most=most)

    def having_most(
        self, terms: Sequence[str], scopes: list[int], most: int, enough: int
    ) -> dict[Position, Match]:
        """Where each term alone is in too many facts to list: those with all, all but one, ..."""
        found: dict[Position, Match] = {}
        for size in range(len(terms), 1, -1):
            found |= self.having(itertools.combinations(terms, size), scopes, most)
            if len(found) >= enough:
                break
        return found

    def _list(self, query: Select[Any], **values: object) -> dict[Position, Match]:
        listed = self._connection.scalar(query, {**self._values, **values})
        numbers = json.loads(f"[{listed or ''}]")
        places = zip(numbers[::4], numbers[1::4], strict=True)
        return dict(zip(places, zip(numbers[2::4], numbers[3::4], strict=True), strict=True))


def _rows(sqlite: bool, terms: int, admitted: Filter) -> Select[Any]:
    find, measure = (func.instr, func.length) if sqlite else (func.strpos, func.octet_length)
    bits: Any = _ZERO
    for number in range(terms):
        has = find(_words, bindparam(f"term{number}")) > _ZERO
        bits += case((has, literal_column(f"CAST({1 << number} AS BIGINT)")), else_=_ZERO)
    return select(_stream, _seq, measure(_words).label("size"), bits.label("terms")).where(admitted)


@remembered
def _latest(sqlite: bool, terms: int, admitted: Filter) -> Select[Any]:
    within = (_stream == bindparam("scope")) & (_seq > bindparam("after"))
    return _as_one_row(_rows(sqlite, terms, admitted).where(within), sqlite)


@remembered
def _indexed(sqlite: bool, terms: int, admitted: Filter, few_scopes: bool) -> Select[Any]:
    rows = _rows(sqlite, terms, admitted).limit(bindparam("most", type_=BigInteger))
    if few_scopes:
        # The sum makes the planner start at the index, and not at the scope.
        rows = rows.where((_stream + _ZERO).in_(bindparam("scopes")))
    if not sqlite:
        query = func.to_tsquery(literal_column("'english'"), bindparam("wanted", type_=Text))
        return _as_one_row(rows.where(column("lexemes").op("@@")(query)), sqlite)
    index = table("wakeful_fact_index", column("rowid"), column("words"))
    rows = rows.join_from(index, fact_words, index.c.rowid == literal_column(f"{fact_words}.id"))
    return _as_one_row(rows.where(index.c.words.match(bindparam("wanted"))), sqlite)


def _as_one_row(rows: Select[Any], sqlite: bool) -> Select[Any]:
    """`sqlite3` retakes the GIL for each row, which is slow beside a busy event loop."""
    columns = rows.subquery().c
    line = func.printf("%d,%d,%d,%d", *columns) if sqlite else func.concat_ws(_COMMA, *columns)
    return select(func.aggregate_strings(line, ","))
