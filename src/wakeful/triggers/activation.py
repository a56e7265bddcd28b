"""A claimed trigger or topic: one decision does what is due and lets the claim go."""

import asyncio
from collections.abc import Callable
from typing import Any

from wakeful.engine.activation import PATIENCE
from wakeful.engine.control import SEE_CONTROL, control_of
from wakeful.engine.sessions import SESSION
from wakeful.engine.shift import Activate, Shift
from wakeful.engine.topics import TOPIC
from wakeful.errors import StoreError
from wakeful.ledger.claims import Claim
from wakeful.ledger.events import Unreadable
from wakeful.ledger.streams import Head
from wakeful.ledger.transaction import NeedStream, Stream, Transaction
from wakeful.triggers import arrivals, clocks, joins, probes, subscriptions, wakeups, watch
from wakeful.triggers.spec import NEW_SESSION
from wakeful.triggers.state import TRIGGER, Trigger, read_spec


def _sessions_due(trigger: Head[Trigger], now: int) -> list[str]:
    """Where a slot that is due will go, if that is plain. Asking first saves deciding twice."""
    state = trigger.state
    if state.spec is None or (due := state.clock_due) is None or due > now:
        return []
    spec = read_spec(state.spec)
    if spec.when is not None:
        return [probes.session_of(trigger.agent, spec)]
    if state.owner is not None:
        return [state.owner.session]
    plain = spec.session != NEW_SESSION and "{{" not in spec.session
    return [f"{trigger.agent}/{spec.session}"] if plain else []


def _attend(tx: Transaction, trigger: Stream[Trigger]) -> None:
    if control_of(tx).state.holds(trigger.head.agent):
        return
    for name in _sessions_due(trigger.head, tx.now):
        tx.open(SESSION, name)
    watch.end_overdue_runs(tx, trigger)
    if trigger.state.spec is None:
        return
    spec = read_spec(trigger.state.spec)
    joins.expire(tx, trigger, spec)
    clocks.tick(tx, trigger, spec)
    arrivals.release_due(tx, trigger, spec)
    watch.note_silence(trigger)
    wakeups.retire_if_done(tx, trigger)


class _OneDecision:
    def __init__(self, shift: Shift, claim: Claim) -> None:
        self._shift, self._claim = shift, claim
        self._need = NeedStream(shift.ledger.folds.kinds[claim.kind], claim.name)

    def notice(self, seq: int | None = None) -> None:
        """It never waits, so it has no use for news."""

    async def run(self) -> None:
        ledger, worker = self._shift.ledger, self._shift.worker
        needs = [self._need, SEE_CONTROL]
        if (known := ledger.writer.cache.get(self._claim.id)) and known.kind is TRIGGER:
            needs += [
                NeedStream(SESSION, name) for name in _sessions_due(known, ledger.clock.now())
            ]
        while True:
            try:
                return await ledger.write(self._decide, *needs, actor=worker)
            except Unreadable:
                raise
            except StoreError:
                await asyncio.sleep(PATIENCE)

    def _decide(self, tx: Transaction) -> None:
        stream = tx.open(self._need.kind, self._need.name)
        if stream.held_by(self._shift.worker, self._claim.epoch):
            _DUTIES[self._claim.kind](tx, stream)
            stream.release()


_DUTIES: dict[str, Callable[[Transaction, Stream[Any]], None]] = {
    TRIGGER.name: _attend,
    TOPIC.name: subscriptions.hand_on,
}
ACTIVATE: dict[str, Activate] = dict.fromkeys(_DUTIES, _OneDecision)
