"""Finds facts by their words. A view's filters apply before any ranking."""

from sqlalchemy import column, func, literal_column, select, table

from wakeful.ledger.schema import fact_words, facts
from wakeful.memory.reading import Found, View, check_limit
from wakeful.memory.words import query_terms


class Search:
    """One for each open runtime."""

    async def find(
        self,
        view: View,
        query: str,
        limit: int,
        *,
        kind: str | None = None,
        as_of: int | None = None,
        valid_at: int | None = None,
    ) -> list[Found]:
        """Facts that share a word with the query, best first. With no query, the latest ones."""
        filters = [view.current(as_of, valid_at), *([facts.c.kind == kind] if kind else [])]
        if not query.strip():
            return await view.latest(*filters, limit=limit, as_of=as_of)
        if not (terms := query_terms(query)):
            return []
        same = (facts.c.stream == fact_words.c.stream) & (facts.c.seq == fact_words.c.seq)
        ranked = select(facts.c.stream, facts.c.seq).select_from(fact_words).join(facts, same)
        if view.ledger.database.dialect == "sqlite":
            index = table("wakeful_fact_index", column("rowid"), column("rank"), column("words"))
            ranked = (
                ranked.join(index, index.c.rowid == literal_column("wakeful_fact_words.id"))
                .where(index.c.words.match(" OR ".join(f'"{term}"' for term in terms)))
                .order_by(index.c.rank)
            )
        else:
            wanted = func.to_tsquery(literal_column("'english'"), " | ".join(terms))
            ranked = ranked.where(column("lexemes").op("@@")(wanted)).order_by(
                func.ts_rank(column("lexemes"), wanted, 1).desc()
            )
        ranked = ranked.where(view.allowed, *filters).order_by(facts.c.seq.desc())
        rows = await view.ledger.database.fetch(ranked.limit(check_limit(limit)))
        found = await view.at([(row.stream, row.seq) for row in rows], *filters)
        return [each for each in found if as_of is None or each.record.was_live(as_of)]

    async def close(self) -> None:
        """It holds nothing that needs closing."""
