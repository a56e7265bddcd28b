"""Brings triggers in line with the definitions. A trigger is its name, so none is ever doubled."""

from collections.abc import Iterable, Mapping

from wakeful.ledger.transaction import Stream, Transaction
from wakeful.triggers.clocks import note_missed
from wakeful.triggers.firing import skip
from wakeful.triggers.schedule import latest_slot, next_slot
from wakeful.triggers.spec import TriggerSpec
from wakeful.triggers.state import TRIGGER, Trigger, TriggerArmed, TriggerRemoved, read_spec


def arm(tx: Transaction, wanted: Mapping[str, TriggerSpec], earlier: Iterable[str]) -> None:
    """Arm the wanted triggers, and remove the earlier ones that are not among them."""
    for trigger in tx.open_all(TRIGGER, sorted({*wanted, *earlier})):
        state, spec = trigger.state, wanted.get(trigger.name)
        if spec is None:
            _remove(trigger)
        elif (stored := spec.model_dump_json(exclude_defaults=True)) != state.spec:
            trigger.append(TriggerArmed(stored, _first_slot(trigger, spec)))


def _first_slot(trigger: Stream[Trigger], spec: TriggerSpec) -> int | None:
    state = trigger.state
    if state.spec is not None and _schedule(read_spec(state.spec)) == _schedule(spec):
        return state.next_slot
    _give_up_overdue_slots(trigger)
    if spec.at is None:
        return next_slot(spec, max(trigger.now, state.through))
    # A one-off time that has passed is a late slot for `missed` to judge, unless it just was.
    slot = next_slot(spec, -1)
    return None if slot == state.through else slot


def _schedule(spec: TriggerSpec) -> object:
    return spec.cron, spec.every, spec.at, spec.timezone


def _remove(trigger: Stream[Trigger]) -> None:
    if trigger.state.spec is not None:
        _give_up_overdue_slots(trigger)
        for held in trigger.state.held:
            skip(trigger, held.occurrence.slot, "removed", "the trigger was removed", held.seq)
        trigger.append(TriggerRemoved())


def _give_up_overdue_slots(trigger: Stream[Trigger]) -> None:
    stored, first = trigger.state.spec, trigger.state.next_slot
    if stored is not None and first is not None and first <= trigger.now:
        spec = read_spec(stored)
        note_missed(trigger, spec, first, latest_slot(spec, trigger.now) or first, loudly=False)
