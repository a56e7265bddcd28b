"""How a trigger records what did not run, and what needs a person."""

from wakeful.engine.alerts import AlertCleared, Weight, alert
from wakeful.engine.events import Account
from wakeful.ledger.events import Event
from wakeful.ledger.transaction import Stream
from wakeful.triggers import events as ev
from wakeful.triggers.events import Occurrence
from wakeful.triggers.state import Held, Trigger

MOST_HELD = 10_000


def skip(trigger: Stream[Trigger], occurrence: Occurrence, code: str, reason: str) -> Event:
    # A reason may quote the payload, and must be erased with it.
    causes = ((trigger.id, occurrence.received),) if occurrence.received else ()
    return trigger.append(
        ev.TriggerSkipped(occurrence, code), Account(reason=reason), causes=causes
    )


def fail(trigger: Stream[Trigger], occurrence: Occurrence, code: str, reason: str) -> Event:
    """Skip it through a fault. One alert stands for all such skips, until a fire gets through."""
    flag(trigger, code, f"{trigger.name} could not fire: {reason}")
    return skip(trigger, occurrence, code, reason)


def hold(trigger: Stream[Trigger], held: ev.TriggerHeld) -> Event:
    if len(trigger.state.held) >= MOST_HELD:
        return fail(trigger, held.occurrence, "queue_full", f"{MOST_HELD:,} fires wait already")
    return trigger.append(held)


def release(trigger: Stream[Trigger], held: Held) -> Occurrence:
    trigger.append(ev.TriggerReleased(held.seq))
    return held.occurrence


def flag(trigger: Stream[Trigger], code: str, message: str, weight: Weight = "lasting") -> None:
    if code not in trigger.state.alerts:
        alert(trigger, code, message, weight=weight)


def clear(trigger: Stream[Trigger], *codes: str) -> None:
    for code in codes:
        if code in trigger.state.alerts:
            trigger.append(AlertCleared(trigger.state.alerts[code]))
