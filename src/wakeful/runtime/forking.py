"""Branches a session. The copy is a new stream, so its effects have new idempotency keys."""

from wakeful.engine import events as ev
from wakeful.engine.actions import Failed
from wakeful.engine.outcomes import conclude
from wakeful.engine.sessions import SESSION, agent_of
from wakeful.errors import Conflict, InvalidInput
from wakeful.ledger.store import Ledger
from wakeful.ledger.transaction import NeedStream, Transaction
from wakeful.runtime.commands import actor_for
from wakeful.runtime.lookup import existing_session, session_name

# A fork is one commit, during which nothing else is written.
LONGEST_FORK = 100_000


async def fork(ledger: Ledger, session: str, at: int, key: str | None, user: str | None) -> str:
    source = await existing_session(ledger, session)
    last = (await ledger.head(SESSION, source.session)).seq
    if not 0 < at <= last:
        raise InvalidInput(f"{source.session} has events 1 to {last}, and no event {at}")
    if at > LONGEST_FORK:
        raise InvalidInput(f"a fork may copy {LONGEST_FORK:,} events at most")
    key = key or f"fork-{ledger.entropy.take(4).hex()}"
    name = session_name(f"{agent_of(source.session)}/{key}")
    history = [event async for event in ledger.scan(source.stream, after=0, through=at)]

    def decide(tx: Transaction) -> None:
        branch = tx.open(SESSION, name)
        if branch.head.seq:
            raise Conflict(f"the session {name} exists already")
        for event in history:
            branch.copy(event)
        branch.append(ev.SessionForked(source.session), causes=((source.stream, at),))
        for effect in branch.state.effects.values():
            if effect.wait is not None and effect.wait.on == "child":
                reason = f"this child belongs to {source.session}, from which the session forked"
                conclude(tx, branch, effect.id, Failed(reason, "child_failed"))

    await ledger.write(decide, NeedStream(SESSION, name), actor=actor_for(user))
    return name
