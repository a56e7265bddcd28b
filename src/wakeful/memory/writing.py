"""A call's write to memory. Author, trust, taint and sources come from the runtime alone."""

from msgspec.structs import replace

from wakeful.engine.actions import Call, Succeeded
from wakeful.engine.knowledge import Knowledge, Sighting
from wakeful.ledger.events import Position
from wakeful.ledger.transaction import Transaction
from wakeful.memory import access
from wakeful.memory.events import MEMORY, Record, Statement, line_of
from wakeful.memory.facts import brief
from wakeful.memory.scope import Scope, settings_of
from wakeful.memory.spec import SESSION_SCOPE, FactKind

MOST_SOURCES = 100

_NOTES = {
    "disputed": "it contradicts another fact of this key; both stand as disputed until settled",
    "quarantined": "it is in quarantine, and nobody can recall it until a person releases it",
    "rejected": "it was not accepted, because a more trusted fact holds this key",
}


def write(
    tx: Transaction,
    call: Call,
    name: str,
    said: Statement,
    kind: FactKind = "semantic",
    *,
    derived: bool = False,
    valid_from: int | None = None,
    valid_until: int | None = None,
    expires_at: int | None = None,
) -> Succeeded:
    """`derived` is for what the runtime writes, which only readers of all its sources may see."""
    scope, known, reader = Scope(tx, name, call.origin), call.knowledge, access.reader_of(call)
    line = None if said.key is None else line_of(scope.stream.id, said.key)
    # What the run may not read has been kept out of its view.
    read = [s for s in known.scopes if s != name and (s in reader.clearances or call.input.parent)]
    read = [each for each in read if not each.startswith(f"{SESSION_SCOPE}/")]
    confined = any(settings_of(tx).rules_for(s).confine for s in read if not s.startswith("@"))
    private = name.startswith(f"{SESSION_SCOPE}/")
    record = Record(
        call.agent,
        tx.now,
        "untrusted" if known.tainted else scope.trust_of(call.agent, "agent"),
        "quarantined" if confined and not (derived or private) else "live",
        kind,
        user=call.input.user,
        run=(call.stream, call.input.run),
        tainted=known.tainted,
        needs=_needs(call, name, read) if derived or private else (),
        valid_from=valid_from,
        valid_until=valid_until,
        expires_at=expires_at,
        basis=None if line is None else _basis(call, line),
    )
    seq = scope.remember(said, record, ((call.stream, call.effect.id), *_sources(tx, call)))
    fact, rivals = scope.fact(seq), scope.records(scope.record(seq).rivals)
    told = brief(fact)
    shown = [rival for rival, theirs in rivals.items() if reader.may_read(name, theirs)]
    if fact.status in _NOTES:
        told["note"] = _NOTES[fact.status]
    if shown:
        told["rivals"] = [brief(scope.fact(rival)) for rival in shown]
    own = Sighting(name, seq, line, own=True)
    learnt = Knowledge((own,) * (line is not None and scope.record(seq).status == "live"))
    if shown:
        learnt = replace(learnt, scopes=(name,), tainted=any(rivals[r].tainted for r in shown))
    return Succeeded(told, learnt=learnt, sources=tuple((scope.stream.id, r) for r in shown))


def _needs(call: Call, name: str, read: list[str]) -> tuple[str, ...]:
    needs = set(read)
    user = call.input.user
    if user is not None and name != f"user/{user}" and not name.startswith(f"{SESSION_SCOPE}/"):
        needs.add(f"@{user}")
    return tuple(sorted(needs))


def _basis(call: Call, line: bytes) -> int | None:
    began = call.input.began or 0
    seen = [s for s in call.knowledge.seen if s.line == line and (s.at >= began or not s.own)]
    return seen[-1].fact if seen else None


def _sources(tx: Transaction, call: Call) -> list[Position]:
    read = call.knowledge.read_since(call.input.began or 0)
    return [(tx.id_of(MEMORY, each.scope), each.fact) for each in read[-MOST_SOURCES:]]
