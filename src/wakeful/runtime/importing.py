"""Imports a file of facts: all of it is checked first, and then written in order."""

import asyncio
import functools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import literal_column, select

from wakeful.clock import iso
from wakeful.durations import SECOND, parse_time
from wakeful.engine.control import SEE_CONTROL
from wakeful.errors import InvalidInput, Problem, ProjectError
from wakeful.ledger.events import Position
from wakeful.ledger.progress import Progress
from wakeful.ledger.schema import facts
from wakeful.ledger.store import Ledger
from wakeful.ledger.transaction import Need, NeedKey, NeedStream, Transaction, for_each
from wakeful.memory.events import MEMORY, record_key, statement_key
from wakeful.memory.fact_files import Entry, Fault, read_facts
from wakeful.memory.keys import needs_of
from wakeful.memory.reading import View
from wakeful.memory.scope import MOST_SCHEDULED, Scope, statement_of
from wakeful.names import check_label
from wakeful.runtime.commands import actor_for, plain
from wakeful.runtime.drafting import drafted, stream_name
from wakeful.runtime.parts import Parts
from wakeful.runtime.trail import pages

FACTS_AT_A_TIME = 500
MOST_FAULTS = 100
# Someone or some rule has decided on these, which importing them again must not undo.
_TAKEN_AWAY = ("retracted", "rejected", "quarantined", "evicted")
# Spelt out, so that SQLite uses the index of erased facts.
_ERASED = facts.c.status == literal_column("'erased'")


@dataclass(frozen=True)
class Imported:
    added: int
    known: int
    """Facts that their scope had already."""


class _Draft(NamedTuple):
    line: int
    scope: str
    key: str | None
    statement: bytes
    begins: int
    write: Callable[[Transaction, Scope, int | None], int]
    # Whether a later line takes its place.
    replaced: bool = False


async def import_file(
    parts: Parts,
    path: Path,
    scope: str | None,
    format: str | None,
    user: str | None,
    progress: Progress,
) -> Imported:
    ledger, actor, scope = parts.ledger, actor_for(user), scope and stream_name(scope)
    drafts = await asyncio.to_thread(_check, path, format, scope, user, ledger.clock.now())
    if faults := await _maybe_erased(ledger, path, drafts):
        raise ProjectError(_problems(str(path), faults))
    view = View(ledger, sorted({draft.scope for draft in drafts}), None)
    before, added = await view.heads(), 0
    for number, batch in enumerate(pages(drafts, FACTS_AT_A_TIME)):
        progress("writing", number * FACTS_AT_A_TIME, len(drafts))
        scopes = {draft.scope: ledger.id_of(MEMORY, draft.scope) for draft in batch}
        keys = [NeedKey(scopes[draft.scope], draft.statement) for draft in batch]
        keys += [need for d in batch if d.key for need in needs_of(scopes[d.scope], d.key)]
        needs: list[Need] = [*(NeedStream(MEMORY, name) for name in scopes), SEE_CONTROL, *keys]
        added += await ledger.write(functools.partial(_write, batch, before), *needs, actor=actor)
    progress("writing", len(drafts), len(drafts))
    if heads := await view.heads():
        await parts.search.meaning.embed(heads, functools.partial(progress, "embedding"))
    return Imported(added, len(drafts) - added)


async def _maybe_erased(ledger: Ledger, path: Path, drafts: Sequence[_Draft]) -> list[Fault]:
    """Nothing is kept by which an erased fact could be known, so the file's age has to tell."""
    saved, faults = (await asyncio.to_thread(path.stat)).st_mtime * SECOND, list[Fault]()
    erasures = await _last_erasures(ledger, {draft.scope for draft in drafts})
    for page in pages([d for d in drafts if erasures.get(d.scope, 0) > saved], FACTS_AT_A_TIME):
        for draft in await ledger.write(functools.partial(_unknown, page), actor=""):
            message = (
                f'this may have been erased: "{draft.scope}" lacks it, and the file is older than '
                f"an erasure there at {iso(erasures[draft.scope])}; remove what must stay erased, "
                "and save the file again"
            )
            faults.append(Fault(draft.line, message))
    return faults


async def _last_erasures(ledger: Ledger, scopes: Collection[str]) -> dict[str, int]:
    """The time of the latest, for each of these scopes that has had a fact erased."""
    names, erased = {ledger.id_of(MEMORY, name): name for name in scopes}, list[Position]()
    for page in pages(list(names)):
        query = select(facts.c.stream, facts.c.seq).where(facts.c.stream.in_(page))
        rows = await ledger.database.fetch(query.where(_ERASED))
        erased += ((row.stream, row.seq) for row in rows)

    def look(tx: Transaction) -> dict[str, int]:
        times: dict[str, int] = {}

        def add(fact: Position) -> None:
            scope = tx.observe(MEMORY, names[fact[0]])
            at = scope.event(scope.find(record_key(fact[1])) or fact[1]).at
            times[scope.name] = max(at, times.get(scope.name, 0))

        for_each(erased, add)
        return times

    return await ledger.write(look, actor="") if erased else {}


def _unknown(drafts: Sequence[_Draft], tx: Transaction) -> list[_Draft]:
    unknown = []

    def look(draft: _Draft) -> None:
        if tx.observe(MEMORY, draft.scope).find(draft.statement) is None:
            unknown.append(draft)

    for_each(drafts, look)
    return unknown


def _write(batch: Sequence[_Draft], before: dict[int, int], tx: Transaction) -> int:
    scopes = {name: Scope(tx, name) for name in dict.fromkeys(draft.scope for draft in batch)}
    added = []

    def write(draft: _Draft) -> None:
        scope = scopes[draft.scope]
        twin = scope.stream.find(draft.statement)
        earlier = twin is not None and twin <= before.get(scope.stream.id, 0)
        if earlier and (draft.replaced or scope.record(twin or 0).status in _TAKEN_AWAY):
            return
        first_new = scope.stream.next_seq
        added.append(draft.write(tx, scope, None) >= first_new)

    for_each(batch, write)
    return sum(added)


def _check(
    path: Path, format: str | None, scope: str | None, user: str | None, now: int
) -> list[_Draft]:
    drafts, faults, scheduled = [], [], Counter[str]()
    for entry in read_facts(path, format):
        if isinstance(entry, Fault):
            faults.append(entry)
            continue
        try:
            drafts.append(draft := _draft(entry, scope, user))
            scheduled[draft.scope] += draft.begins > now
            if draft.begins > now and scheduled[draft.scope] == MOST_SCHEDULED + 1:
                raise InvalidInput(f"a scope may have {MOST_SCHEDULED:,} facts yet to be valid")
        except InvalidInput as error:
            faults.append(Fault(entry.line, str(error)))
    if faults:
        raise ProjectError(_problems(str(path), faults))
    if not drafts:
        raise ProjectError([Problem(str(path), None, "there are no facts in this file")])
    last = {(d.scope, d.key or d.statement): d for d in drafts}
    return [d._replace(replaced=last[d.scope, d.key or d.statement] is not d) for d in drafts]


def _draft(entry: Entry, scope: str | None, user: str | None) -> _Draft:
    fields: dict[str, Any] = {"scope": scope, "user": user, "kind": "semantic", **entry.fields}
    for name, given in entry.fields.items():
        if name not in ("value", "needs") and not isinstance(given, str):
            raise InvalidInput(f'"{name}" must be text; put it in quotes')
    if not {"text", "value"} & set(fields):
        raise InvalidInput('this fact has no "text"')
    if fields["scope"] is None:
        raise InvalidInput("this fact has no scope; give it one, or import with --scope")
    home = stream_name(fields["scope"])
    if scope is not None and home != scope:
        raise InvalidInput(f'this fact is for "{home}", but the import is into "{scope}"')
    text, key, value = fields.get("text", ""), fields.get("key"), fields.get("value")
    start, end, trust = fields.get("valid_from"), fields.get("valid_until"), fields.get("trust")
    author = fields["user"] and check_label("user", fields["user"])
    kind, trust = fields["kind"].strip().lower(), trust and trust.strip().lower()
    expires, needs = fields.get("expires"), _needs(fields.get("needs", []))
    write = drafted(text, key, value, kind, start, end, expires, trust, author, needs)
    begins = parse_time(start) if start else 0
    if end and parse_time(end) <= begins:
        raise InvalidInput("a fact's valid time must end after it begins")
    said = statement_of(text, key, plain("value", value))
    return _Draft(entry.line, home, key, statement_key(said, needs), begins, write)


def _needs(given: object) -> tuple[str, ...]:
    listed = [each.strip() for each in given.split(",")] if isinstance(given, str) else given
    if not isinstance(listed, list) or not all(isinstance(each, str) for each in listed):
        raise InvalidInput('"needs" must be a list, such as ["team/ops", "@ann"]')
    return tuple(sorted(set(map(_need, listed))))


def _need(written: str) -> str:
    if written.startswith("@"):
        return f"@{check_label('user', written[1:])}"
    return stream_name(written)


def _problems(file: str, faults: list[Fault]) -> list[Problem]:
    """A fault that is on many lines is told once, with the first few of them."""
    lines: dict[str, list[int]] = {}
    for line, message in faults:
        lines.setdefault(message, []).append(line)
    problems = []
    for message, (first, *others) in list(lines.items())[:MOST_FAULTS]:
        if others:
            more = f" and {len(others) - 10:,} more" if len(others) > 10 else ""
            message += f" (also on line {', '.join(map(str, others[:10]))}{more})"
        problems.append(Problem(file, first, message))
    if len(lines) > MOST_FAULTS:
        problems.append(Problem(file, None, f"and {len(lines) - MOST_FAULTS:,} more faults"))
    return problems
