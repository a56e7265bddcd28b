"""How a trigger records what did not run, and what needs a person."""

from wakeful.engine.alerts import AlertCleared, Weight, alert
from wakeful.engine.events import Account, Origin
from wakeful.ledger.events import Event, Position
from wakeful.ledger.transaction import Stream
from wakeful.triggers import events as ev
from wakeful.triggers.events import Occurrence
from wakeful.triggers.state import Held, Trigger

MOST_HELD = 10_000


def _quoted(trigger: Stream[Trigger], occurrence: Occurrence) -> tuple[Position, ...]:
    """A reason may quote the payload, and must be erased with it."""
    return ((trigger.id, occurrence.received),) if occurrence.received else ()


def skip(trigger: Stream[Trigger], occurrence: Occurrence, code: str, reason: str) -> Event:
    return trigger.append(
        ev.TriggerSkipped(occurrence, code),
        Account(reason=reason),
        causes=_quoted(trigger, occurrence),
    )


def fail(trigger: Stream[Trigger], occurrence: Occurrence, code: str, reason: str) -> Event:
    """Skip it through a fault. One alert stands for all such skips, until a fire gets through."""
    # Whoever fires by hand gets the reason as their answer, unless the fire has had to wait.
    answered = occurrence.origin.kind == "manual" and occurrence.slot == trigger.now
    if not answered and code not in trigger.state.alerts:
        message, causes = f"{trigger.name} could not fire: {reason}", _quoted(trigger, occurrence)
        alert(trigger, code, message, weight="lasting", causes=causes)
    return skip(trigger, occurrence, code, reason)


def hold(trigger: Stream[Trigger], held: ev.TriggerHeld) -> Event:
    if trigger.state.held_count >= MOST_HELD:
        return fail(trigger, held.occurrence, "queue_full", f"{MOST_HELD:,} fires wait already")
    return trigger.append(held)


def release(trigger: Stream[Trigger], held: Held) -> Occurrence:
    trigger.append(ev.TriggerReleased(held.seq))
    return held.occurrence


def drop_waiting(trigger: Stream[Trigger], reason: str) -> None:
    for held in trigger.state.held:
        skip(trigger, release(trigger, held), "removed", reason)
    for slot in trigger.state.joins:
        trigger.append(ev.TriggerJoined(slot, "deadline"))
        skip(trigger, Occurrence(slot, Origin("after")), "removed", reason)


def flag(trigger: Stream[Trigger], code: str, message: str, weight: Weight = "lasting") -> None:
    if code not in trigger.state.alerts:
        alert(trigger, code, message, weight=weight)


def clear(trigger: Stream[Trigger], *codes: str) -> None:
    for code in codes:
        if code in trigger.state.alerts:
            trigger.append(AlertCleared(trigger.state.alerts[code]))
