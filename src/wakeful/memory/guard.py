"""The stale-read guard: has a fact that the run saw been taken away since?"""

from wakeful.engine.actions import Staleness
from wakeful.engine.knowledge import Knowledge, Sighting
from wakeful.ledger.events import Position
from wakeful.ledger.ids import public_id
from wakeful.ledger.transaction import Transaction, for_each
from wakeful.memory.events import MEMORY
from wakeful.memory.reading import Found, Reader, learnt_from
from wakeful.memory.scope import Scope
from wakeful.names import quoted
from wakeful.tokens import clip

MOST_TOLD = 20
TOKENS_A_FACT = 250


def staleness(tx: Transaction, known: Knowledge, reader: Reader, began: int) -> Staleness | None:
    gone, lines, newer = list[Sighting](), list[str](), list[Found]()
    sources: list[Position] = []

    def look(seen: Sighting) -> None:
        position = (tx.id_of(MEMORY, seen.scope), seen.fact)
        name = f"{public_id('fact', *position)} in {seen.scope}"
        if seen.scope not in reader.scopes and seen.at:
            if seen.at >= began:  # An earlier run's reading has left the model's view.
                gone.append(seen)
                lines.append(f"{name} is in a scope that you may no longer read")
            return
        scope = Scope(tx, seen.scope, lock=False)
        lapsed = seen.until is not None and seen.until <= tx.now
        if scope.stream.state.last_withdrawal < seen.fact and not lapsed:
            return
        if (record := scope.record(seen.fact)).holds(tx.now):
            return
        line = f"{name} {'has expired' if record.status == 'live' else f'was {record.status}'}"
        for fact, latest in scope.live_of(record.line).items():
            if latest.holds(tx.now) and reader.may_read(seen.scope, latest):
                now = Found(scope.fact(fact), latest, (scope.stream.id, fact))
                line += (
                    f"; {quoted(now.fact.key or '')} is now: {clip(now.fact.text, TOKENS_A_FACT)}"
                )
                newer.append(now)
                sources.append(now.position)
        gone.append(seen)
        lines.append(line)

    for_each([each for each in known.seen if each.fact and not each.own], look)
    if not gone:
        return None
    learnt = learnt_from(newer) or Knowledge()
    more = [f"and {len(lines) - MOST_TOLD} more"] * (len(lines) > MOST_TOLD)
    return Staleness(
        "\n".join([*lines[:MOST_TOLD], *more]),
        Knowledge(learnt.seen, learnt.scopes, learnt.tainted, tuple(gone)),
        tuple(sources),
    )
