"""From an occurrence to a run: fill in the templates, apply `overlap`, and enqueue."""

from wakeful.clock import iso
from wakeful.conditions import render
from wakeful.engine import events as ev
from wakeful.engine import runs
from wakeful.engine.alerts import alert
from wakeful.engine.events import Account, Delivery
from wakeful.engine.sessions import SESSION, run_id
from wakeful.engine.state import Session
from wakeful.errors import Conflict, InvalidInput
from wakeful.ledger.events import Event
from wakeful.ledger.streams import Head
from wakeful.ledger.transaction import Stream, Transaction
from wakeful.names import check_label
from wakeful.triggers.spec import NEW_SESSION, TriggerSpec
from wakeful.triggers.state import (
    TRIGGER,
    Occurrence,
    Trigger,
    TriggerFired,
    TriggerHeld,
    TriggerRunEnded,
    TriggerRunRetried,
    TriggerSkipped,
)

MOST_HELD = 10_000


def occur(
    tx: Transaction, trigger: Stream[Trigger], spec: TriggerSpec, slot: int, *, manual: bool = False
) -> Event:
    """Handle one occurrence, and return the event that says what became of it."""
    agent = trigger.head.agent
    values = {"scheduled_for": iso(slot), "trigger": spec.name, "agent": agent}
    try:
        message = f'The trigger "{spec.name}" fired for {iso(slot)}.'
        if spec.message is not None:
            message = render(spec.message, values)
        key = lane = check_label("session", render(spec.session, values))
    except InvalidInput as error:
        alert(trigger, "template_failed", f"{trigger.name} could not fire: {error}")
        return skip(trigger, slot, "template_failed", str(error))
    if spec.session == NEW_SESSION:
        key, lane = _own_session(trigger, spec, slot, manual), ""
    return _admit(tx, trigger, spec, Occurrence(slot, f"{agent}/{key}", lane, manual), message)


def _admit(
    tx: Transaction, trigger: Stream[Trigger], spec: TriggerSpec, new: Occurrence, message: str
) -> Event:
    delivery = Delivery(message)
    running = [run for run in trigger.state.open if run.occurrence.lane == new.lane]
    waiting = [held for held in trigger.state.held if held.occurrence.lane == new.lane]
    if not running and not waiting:
        return _fire(tx, trigger, new, delivery)
    match spec.on_overlap:
        case "skip":
            earlier = running[0] if running else None
            which = earlier and run_id(tx.id_of(SESSION, earlier.occurrence.session), earlier.run)
            return skip(trigger, new.slot, "overlap", f"{which or 'an earlier fire'} is still open")
        case "allow":
            own = f"{trigger.head.agent}/{_own_session(trigger, spec, new.slot, new.manual)}"
            return _fire(tx, trigger, Occurrence(new.slot, own, own, new.manual), delivery)
        case "queue" if new.lane and not waiting:
            return _fire(tx, trigger, new, delivery)
        case "queue" if len(trigger.state.held) >= MOST_HELD:
            return skip(trigger, new.slot, "queue_full", f"{MOST_HELD:,} fires are waiting already")
        case "queue":
            return trigger.append(TriggerHeld(new), delivery)
    for held in waiting:
        skip(trigger, held.occurrence.slot, "superseded", "a later fire took its place", held.seq)
    if spec.on_overlap == "latest":
        return trigger.append(TriggerHeld(new), delivery)
    sessions = tx.open_all(SESSION, [run.occurrence.session for run in running])
    for session, run in zip(sessions, running, strict=True):
        runs.cancel(tx, session, run.run, f"a later fire of {trigger.name} replaced it")
    return _fire(tx, trigger, new, delivery)


def release_held(tx: Transaction, trigger: Stream[Trigger]) -> None:
    free = trigger.state.releasable()
    trigger.preload([held.seq for held in free])
    tx.open_all(SESSION, [held.occurrence.session for held in free])
    for held in free:
        _fire(tx, trigger, held.occurrence, trigger.event(held.seq).read(Delivery), held.seq)


def _fire(
    tx: Transaction,
    trigger: Stream[Trigger],
    occurrence: Occurrence,
    delivery: Delivery,
    held: int | None = None,
) -> Event:
    received = ev.InputReceived(trigger.name.partition(":")[2], occurrence.slot)
    session, cause = tx.open(SESSION, occurrence.session), (trigger.id, trigger.next_seq)
    try:
        run = runs.enqueue(session, delivery, received, causes=(cause,))
    except Conflict as error:
        return skip(trigger, occurrence.slot, error.code, str(error), held)
    return trigger.append(TriggerFired(occurrence, run, held))


def skip(
    trigger: Stream[Trigger], slot: int, code: str, reason: str, held: int | None = None
) -> Event:
    return trigger.append(TriggerSkipped(slot, code, held), Account(reason=reason))


def _own_session(trigger: Stream[Trigger], spec: TriggerSpec, slot: int, manual: bool) -> str:
    return f"{spec.name}-{iso(slot)}" + (f"-{trigger.next_seq}" if manual else "")


def note_run_ended(tx: Transaction, session: Head[Session], event: Event) -> None:
    """A trigger learns of its run's end in the same commit, so `overlap` never sees a stale one."""
    ended = event.data
    assert isinstance(ended, ev.RunEnded)
    if (input_ := session.state.input_of(ended.run)) is None or input_.trigger is None:
        return
    trigger = tx.open(TRIGGER, f"{session.agent}:{input_.trigger}")
    # A fork has the trigger's name in its history, and is none of the trigger's business.
    if any((o.run, o.occurrence.session) == (ended.run, session.name) for o in trigger.state.open):
        noted = TriggerRunEnded(session.name, ended.run, ended.status)
        trigger.append(noted, causes=((event.stream, event.seq),))


def note_run_retried(tx: Transaction, session: Head[Session], event: Event) -> None:
    retried = event.data
    assert isinstance(retried, ev.RunRetried)
    if retried.input.trigger is None:
        return
    trigger = tx.open(TRIGGER, f"{session.agent}:{retried.input.trigger}")
    for stream, seq in tx.open(SESSION, session.name).event(retried.input.run).causes:
        if stream == trigger.id and isinstance(fired := trigger.event(seq).data, TriggerFired):
            trigger.append(TriggerRunRetried(fired.occurrence, fired.run))


REACTIONS = ((ev.RunEnded, note_run_ended), (ev.RunRetried, note_run_retried))
