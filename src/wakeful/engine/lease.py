"""A worker's one heartbeat, and taking over from workers that have lost theirs."""

import logging

from wakeful.durations import SECOND
from wakeful.engine.presence import Presence
from wakeful.ledger.claims import Claims, Lease
from wakeful.ledger.store import Ledger

log = logging.getLogger("wakeful")

LEASE = 10 * SECOND


class Heartbeat:
    interval = 2.0

    def __init__(self, worker: str, role: str, ledger: Ledger, presence: Presence) -> None:
        self._worker, self._role = worker, role
        self._ledger, self._presence = ledger, presence
        self._claims = Claims(ledger)

    async def beat(self) -> None:
        await self._ledger.align_clock()
        now = self._ledger.clock.now()
        await self._claims.renew(Lease(self._worker, self._role, now + LEASE))
        lost = [
            lease.worker
            for lease in await self._claims.leases()
            if lease.worker != self._worker and not is_alive(lease, now, self._presence)
        ]
        for worker in (*lost, *await self._claims.ownerless()):
            log.info("taking over from worker %s, which has stopped", worker)
            await self._claims.evict(worker)


def is_alive(lease: Lease, now: int, presence: Presence) -> bool:
    return lease.until > now and not presence.is_dead(lease.worker)
