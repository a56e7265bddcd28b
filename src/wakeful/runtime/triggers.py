"""`runtime.triggers`."""

from datetime import datetime
from zoneinfo import ZoneInfo

from sqlalchemy import select

from wakeful.clock import iso, to_datetime
from wakeful.durations import parse_time
from wakeful.engine.sessions import SESSION, run_id
from wakeful.errors import InvalidInput, NotFound
from wakeful.ledger.events import Event
from wakeful.ledger.schema import streams
from wakeful.ledger.transaction import NeedStream, Transaction
from wakeful.names import check_label, unknown
from wakeful.runtime.commands import actor_for
from wakeful.runtime.listings import account_of, when
from wakeful.runtime.parts import Parts
from wakeful.runtime.records import Fire, Trigger
from wakeful.triggers import state
from wakeful.triggers.firing import occur
from wakeful.triggers.schedule import describe, next_slot
from wakeful.triggers.spec import TriggerSpec
from wakeful.triggers.state import TRIGGER, read_spec

MOST_SLOTS = 10_000

# In the class below, `list` is a method.
_Triggers = list[Trigger]
_Times = list[datetime]


class Triggers:
    """A trigger is written `AGENT:NAME`."""

    def __init__(self, parts: Parts) -> None:
        self._parts, self._ledger = parts, parts.ledger

    async def list(self, agent: str | None = None) -> _Triggers:
        control, names = await self._parts.control(), await _names(self._parts)
        if agent is not None:
            control.require(agent)
            names = [name for name in names if TRIGGER.agent(name) == agent]
        heads = await self._ledger.write(
            lambda tx: [each.head for each in tx.open_all(TRIGGER, names, lock=False)], actor=""
        )
        return [
            Trigger(
                head.name,
                describe(read_spec(head.state.spec)),
                "paused" if control.holds(head.agent) else TRIGGER.standing(head.state).status,
                when(head.state.next_slot),
                when(head.state.last_fired),
                head.state.last_status,
                len(head.state.open),
                len(head.state.held),
                head.state.missed,
                head.state.skipped,
            )
            for head in heads
            if head.state.spec is not None
        ]

    async def next(
        self, trigger: str, *, after: str | datetime | None = None, count: int = 5
    ) -> _Times:
        """The coming slots, in UTC."""
        spec = await self._spec(trigger)
        return coming_slots(spec, after, count, self._parts.clock.now())

    async def fire(self, trigger: str, *, user: str | None = None) -> Fire:
        """Fire it now, as its clock would. Its `overlap` applies."""
        await self._spec(trigger)

        def decide(tx: Transaction) -> Event:
            stream = tx.open(TRIGGER, trigger)
            if stream.state.spec is None:
                raise NotFound(f'the trigger "{trigger}" has been removed')
            return occur(tx, stream, read_spec(stream.state.spec), tx.now, manual=True)

        event = await self._ledger.write(
            decide, NeedStream(TRIGGER, trigger), actor=actor_for(user)
        )
        fire = self._as_fire(trigger, event)
        assert fire is not None
        return fire

    async def _spec(self, trigger: str) -> TriggerSpec:
        head = await self._ledger.head(TRIGGER, check_label("trigger", trigger))
        if head.state.spec is None:
            raise NotFound(unknown("trigger", trigger, await _names(self._parts)))
        return read_spec(head.state.spec)

    def _as_fire(self, trigger: str, event: Event) -> Fire | None:
        at = to_datetime(event.at)
        match event.data:
            case state.TriggerFired(occurrence, run):
                id_ = run_id(self._ledger.id_of(SESSION, occurrence.session), run)
                return Fire(
                    trigger, "fired", to_datetime(occurrence.slot), at, occurrence.session, id_
                )
            case state.TriggerHeld(occurrence):
                reason = "it waits for the trigger's open run to end"
                slot = to_datetime(occurrence.slot)
                return Fire(trigger, "held", slot, at, occurrence.session, reason=reason)
            case state.TriggerSkipped(skipped):
                return Fire(
                    trigger, "skipped", to_datetime(skipped), at, reason=account_of(event).reason
                )
            case state.TriggerMissed(first, last, count):
                reason = f"{count:,} missed, from {iso(first)} to {iso(last)}"
                return Fire(trigger, "missed", to_datetime(last), at, reason=reason)
        return None


def coming_slots(
    spec: TriggerSpec, after: str | datetime | None, count: int, now: int
) -> list[datetime]:
    if not 0 < count <= MOST_SLOTS:
        raise InvalidInput(f"the count must be from 1 to {MOST_SLOTS:,}")
    slot: int | None = now if after is None else parse_time(after, ZoneInfo(spec.timezone))
    slots: list[datetime] = []
    while slot is not None and len(slots) < count and (slot := next_slot(spec, slot)) is not None:
        slots.append(to_datetime(slot))
    return slots


async def _names(parts: Parts) -> list[str]:
    query = select(streams.c.name).where(
        streams.c.fleet == parts.ledger.fleet,
        streams.c.kind == TRIGGER.name,
        streams.c.status != "removed",
    )
    return sorted(row.name for row in await parts.ledger.database.fetch(query))
