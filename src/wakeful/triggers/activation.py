"""A claimed trigger: one decision fires what is due and lets the claim go."""

import asyncio

from wakeful.engine.activation import PATIENCE
from wakeful.engine.control import SEE_CONTROL, control_of
from wakeful.engine.shift import Shift
from wakeful.errors import StoreError
from wakeful.ledger.claims import Claim
from wakeful.ledger.events import Unreadable
from wakeful.ledger.transaction import NeedStream, Transaction
from wakeful.triggers.clocks import tick
from wakeful.triggers.firing import release_held
from wakeful.triggers.state import TRIGGER, read_spec


class TriggerActivation:
    def __init__(self, shift: Shift, claim: Claim) -> None:
        self._shift, self._claim = shift, claim

    def notice(self, seq: int | None = None) -> None:
        """It never waits, so it has no use for news."""

    async def run(self) -> None:
        shift, need = self._shift, NeedStream(TRIGGER, self._claim.name)
        while True:
            try:
                return await shift.ledger.write(self._decide, need, SEE_CONTROL, actor=shift.worker)
            except Unreadable:
                raise
            except StoreError:
                await asyncio.sleep(PATIENCE)

    def _decide(self, tx: Transaction) -> None:
        trigger = tx.open(TRIGGER, self._claim.name)
        if not trigger.held_by(self._shift.worker, self._claim.epoch):
            return
        if trigger.state.spec is not None and not control_of(tx).state.holds(trigger.head.agent):
            tick(tx, trigger, read_spec(trigger.state.spec))
            release_held(tx, trigger)
        trigger.release()
