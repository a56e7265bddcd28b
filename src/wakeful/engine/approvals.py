"""What a person decides about an effect: whether it may run, and whether it did."""

from wakeful.engine import events as ev
from wakeful.engine.actions import NotDone, Succeeded
from wakeful.engine.events import Account, Verdict
from wakeful.engine.outcomes import conclude, settle, try_again
from wakeful.engine.state import Effect, Session
from wakeful.ledger.transaction import Stream, Transaction


def decide(
    tx: Transaction, session: Stream[Session], effect: Effect, verdict: Verdict, note: str | None
) -> None:
    """Close a pending approval. An approved call goes back to the door, and meets policy again."""
    session.append(ev.ApprovalDecided(effect.id, verdict), None if note is None else Account(note))
    if verdict == "expired":
        expired = ev.EffectSettled(effect.id, "denied", "expired")
        settle(tx, session, expired, Account(reason="nobody answered before the request expired"))
    elif verdict == "denied":
        reason = f"{tx.actor} denied it" + (f": {note}" if note else "")
        settle(
            tx, session, ev.EffectSettled(effect.id, "denied", "rejected"), Account(reason=reason)
        )


def resolve(
    tx: Transaction, session: Stream[Session], effect: Effect, finding: Succeeded | NotDone
) -> None:
    """Settle an unknown outcome on a person's word."""
    if isinstance(finding, Succeeded):
        conclude(tx, session, effect.id, finding)
    else:
        try_again(tx, session, effect, finding.reason)
