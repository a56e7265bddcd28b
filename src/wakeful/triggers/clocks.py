"""What a clock trigger does when it is due: account for every slot up to now, by `missed`."""

from wakeful.clock import iso
from wakeful.durations import MINUTE
from wakeful.engine.alerts import alert
from wakeful.ledger.transaction import Stream, Transaction
from wakeful.triggers.firing import occur
from wakeful.triggers.schedule import count_slots, latest_slot, next_slot
from wakeful.triggers.spec import TriggerSpec
from wakeful.triggers.state import Trigger, TriggerAdvanced, TriggerMissed

# Under `missed: skip`, how late a slot may be and still count as on time.
ON_TIME = MINUTE
MOST_CAUGHT_UP = 1000
MOST_COUNTED = 10**9


def tick(tx: Transaction, trigger: Stream[Trigger], spec: TriggerSpec) -> None:
    first = trigger.state.next_slot
    if first is None or first > tx.now:
        return
    last = max(latest_slot(spec, tx.now) or first, first)
    slots = _slots_to_run(spec, first, last, tx.now)
    trigger.append(TriggerAdvanced(last, next_slot(spec, last)))
    if not slots:
        note_missed(trigger, spec, first, last, loudly=True)
    elif slots[0] > first:
        until = latest_slot(spec, slots[0] - 1) or first
        note_missed(trigger, spec, first, until, loudly=spec.missed == "all")
    for slot in slots:
        occur(tx, trigger, spec, slot)


def _slots_to_run(spec: TriggerSpec, first: int, last: int, now: int) -> list[int]:
    grace = ON_TIME if spec.grace is None and spec.missed == "skip" else spec.grace
    earliest = first if grace is None else max(first, now - grace)
    most, slots = MOST_CAUGHT_UP if spec.missed == "all" else 1, list[int]()
    slot: int | None = last
    while slot is not None and slot >= earliest:
        slots.append(slot)
        slot = latest_slot(spec, slot - 1) if len(slots) < most else None
    return slots[::-1]


def note_missed(
    trigger: Stream[Trigger], spec: TriggerSpec, first: int, last: int, *, loudly: bool
) -> None:
    count = max(count_slots(spec, first, last, MOST_COUNTED), 1)
    trigger.append(TriggerMissed(first, last, count))
    if loudly:
        which = f"{count:,} slots from {iso(first)} to" if count > 1 else "the slot of"
        alert(trigger, "missed", f"{trigger.name} missed {which} {iso(last)}")
