"""Effects that wait in the database: for a time, a signal, a child or a person."""

from wakeful.clock import iso
from wakeful.engine import approvals
from wakeful.engine import events as ev
from wakeful.engine.actions import Failed, Succeeded
from wakeful.engine.events import Account
from wakeful.engine.outcomes import conclude, settle
from wakeful.engine.sessions import agent_of, effect_id
from wakeful.engine.state import Effect, Session
from wakeful.ledger.transaction import Stream, Transaction


def end_wait(tx: Transaction, session: Stream[Session], effect: Effect) -> None:
    """Close a wait that is due. A race is decided by the log's times, not by who looks first."""
    if effect.status == "asking":
        if not approvals.escalate_if_due(tx, session, effect):
            approvals.decide(tx, session, effect, "expired", None)
        return
    wait = effect.wait
    assert wait is not None
    if wait.on == "timer":
        conclude(tx, session, effect.id, Succeeded())
        return
    kept = next((seq for name, seq in session.state.signals if name == wait.name), None)
    if kept is not None and (wait.until is None or session.event(kept).at <= wait.until):
        account = session.event(kept).read(Account)
        settle(
            tx, session, ev.EffectSettled(effect.id, signal=kept), account, ((session.id, kept),)
        )
    elif wait.until is not None and wait.until <= tx.now:
        conclude(tx, session, effect.id, Failed(f'no "{wait.name}" signal came in time', "timeout"))
    else:
        # Another waiter took the signal.
        session.append(ev.EffectWaiting(effect.id, wait))


def describe_waiting(session: Stream[Session], effects: list[Effect]) -> tuple[str, str]:
    """What a run is parked on, as a code and a sentence. What needs a person comes first."""
    order = ("unknown", "approval", "budget", "child", "signal", "timer")
    described = [_describe(session.id, effect) for effect in effects]
    on, reason = min(described, key=lambda pair: order.index(pair[0]))
    return on, reason + (f", and {len(effects) - 1} more" if len(effects) > 1 else "")


def _describe(stream: int, effect: Effect) -> tuple[str, str]:
    id_, wait = effect_id(stream, effect.id), effect.wait
    if effect.status == "unknown":
        return "unknown", f'the outcome of "{effect.tool}" is unknown ({id_})'
    if effect.status == "asking":
        return "approval", f'waiting for approval of "{effect.tool}" ({id_})'
    if effect.awaits is not None:
        return "budget", effect.awaits.reason
    if wait is None:
        return "timer", f'"{effect.tool}" will be tried again at {iso(effect.due or 0)}'
    if wait.on == "child":
        return "child", f"waiting for its child, {agent_of(wait.name)}"
    if wait.on == "signal":
        return "signal", f'waiting for the signal "{wait.name}"'
    return "timer", f"sleeping until {iso(wait.until or 0)}"
