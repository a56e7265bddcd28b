"""A trigger as a stream, named `AGENT:NAME`. Its events are its history, misses and all."""

import functools
from collections.abc import Iterator

from msgspec.structs import replace

from wakeful.engine.alerts import AlertRaised, alert_row
from wakeful.engine.events import RunStatus, Value
from wakeful.ledger.events import Event, EventData, event_type
from wakeful.ledger.streams import Kind, Row, Standing
from wakeful.triggers.spec import TriggerSpec


class Occurrence(Value, frozen=True):
    """One reason to wake the agent."""

    slot: int
    session: str
    # Runs overlap only within a lane: a session's key, or none for those with a session each.
    lane: str = ""
    manual: bool = False


class OpenRun(Value, frozen=True):
    occurrence: Occurrence
    run: int


class Held(Value, frozen=True):
    occurrence: Occurrence
    # The event whose content is to be delivered.
    seq: int


@event_type("trigger.armed")
class TriggerArmed(EventData, frozen=True):
    spec: str
    next_slot: int | None


@event_type("trigger.removed")
class TriggerRemoved(EventData, frozen=True):
    pass


@event_type("trigger.advanced")
class TriggerAdvanced(EventData, frozen=True):
    """Every slot up to `through` is accounted for in this same commit, so none can fire twice."""

    through: int
    next_slot: int | None


@event_type("trigger.missed")
class TriggerMissed(EventData, frozen=True):
    first: int
    last: int
    count: int


@event_type("trigger.held")
class TriggerHeld(EventData, frozen=True):
    occurrence: Occurrence


@event_type("trigger.skipped")
class TriggerSkipped(EventData, frozen=True):
    slot: int
    code: str
    held: int | None = None


@event_type("trigger.fired")
class TriggerFired(EventData, frozen=True):
    occurrence: Occurrence
    run: int
    held: int | None = None


@event_type("trigger.run_ended")
class TriggerRunEnded(EventData, frozen=True):
    session: str
    run: int
    status: RunStatus


@event_type("trigger.run_retried")
class TriggerRunRetried(EventData, frozen=True):
    occurrence: Occurrence
    run: int


class Trigger(Value, frozen=True):
    spec: str | None = None
    next_slot: int | None = None
    through: int = -1
    open: tuple[OpenRun, ...] = ()
    held: tuple[Held, ...] = ()
    last_fired: int | None = None
    last_status: RunStatus | None = None
    missed: int = 0
    skipped: int = 0

    def releasable(self) -> list[Held]:
        """The first held occurrence of each lane that has no open run."""
        busy, free = {run.occurrence.lane for run in self.open}, []
        for held in self.held:
            if held.occurrence.lane not in busy:
                busy.add(held.occurrence.lane)
                free.append(held)
        return free


@functools.lru_cache(maxsize=16384)
def read_spec(stored: str) -> TriggerSpec:
    return TriggerSpec.model_validate_json(stored)


def _reduce(trigger: Trigger, event: Event) -> Trigger:
    def without(held: int | None) -> tuple[Held, ...]:
        return trigger.held if held is None else tuple(h for h in trigger.held if h.seq != held)

    match event.data:
        case TriggerArmed(spec, next_slot):
            return replace(trigger, spec=spec, next_slot=next_slot)
        case TriggerRemoved():
            return replace(trigger, spec=None, next_slot=None)
        case TriggerAdvanced(through, next_slot):
            return replace(trigger, through=through, next_slot=next_slot)
        case TriggerMissed(count=count):
            return replace(trigger, missed=trigger.missed + count)
        case TriggerHeld(occurrence):
            return replace(trigger, held=(*trigger.held, Held(occurrence, event.seq)))
        case TriggerSkipped(held=held):
            return replace(trigger, held=without(held), skipped=trigger.skipped + 1)
        case TriggerFired(occurrence, run, held):
            open_ = (*trigger.open, OpenRun(occurrence, run))
            return replace(trigger, open=open_, held=without(held), last_fired=event.at)
        case TriggerRunRetried(occurrence, run):
            return replace(trigger, open=(*trigger.open, OpenRun(occurrence, run)))
        case TriggerRunEnded(session, run, status):
            open_ = tuple(
                o for o in trigger.open if (o.run, o.occurrence.session) != (run, session)
            )
            return replace(trigger, open=open_, last_status=status)
    return trigger


def _standing(trigger: Trigger) -> Standing:
    if trigger.spec is None:
        return Standing("removed")
    if trigger.held and (free := trigger.releasable()):
        return Standing("armed", min(free[0].occurrence.slot, trigger.last_fired or 0))
    return Standing("done" if trigger.next_slot is None else "armed", trigger.next_slot)


def _project(agent: str, before: Trigger, after: Trigger, event: Event) -> Iterator[Row]:
    if isinstance(event.data, AlertRaised):
        yield alert_row(event, event.data)


TRIGGER = Kind("trigger", Trigger(), _reduce, _standing, _project, lambda n: n.partition(":")[0])
