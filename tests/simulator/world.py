"""What tools really did. The engine never reads this record, except through `reconcile`."""

import asyncio
import contextvars
from collections import defaultdict
from dataclasses import dataclass

import httpx2

from tests.simulator.loop import PROCESS
from wakeful import Done, OutcomeUnknown

WORLD = contextvars.ContextVar("world")

_POST = httpx2.Request("POST", "https://shop.invalid")


def _status_error(status):
    response = httpx2.Response(status, request=_POST)
    return httpx2.HTTPStatusError(f"HTTP {status}", request=_POST, response=response)


def _wrapped_timeout():
    error = RuntimeError("the shop's library gave up")
    error.__cause__ = TimeoutError()
    return error


# What clients raise when nothing was done, when no answer came, and when the answer says nothing.
REFUSALS = (ConnectionRefusedError, lambda: httpx2.ConnectTimeout(""), lambda: _status_error(429))
SILENCES = (TimeoutError, ConnectionResetError, lambda: httpx2.ReadTimeout(""), _wrapped_timeout)
DOUBTS = (lambda: _status_error(500), OutcomeUnknown)
TROUBLES = ("refuses", "loses the request", "lands late", "hangs", "loses its answer")


@dataclass(eq=False)
class Call:
    tool: str
    # The step of an errand that it is for. No two steps have the same.
    ref: str
    # What it would change, if anything.
    thing: str | None
    key: str
    node: object
    effect: str
    ended: bool = False
    # Its client has given up, and the other system has yet to act on its request.
    in_transit: bool = False

    @property
    def under_way(self):
        return self.in_transit or not (self.ended or self.node.dead)


class World:
    def __init__(self, sim):
        self._sim, self._random = sim, sim.random
        self.calls = []
        self.changes = defaultdict(list)

    async def serve(self, tool, context, ref, thing=None, *, flaky=False):
        """One call of a tool, which takes time and may fail, hang or lose its answer."""
        sim, node = self._sim, PROCESS.get()
        first = context.idempotency_key.rpartition("-")[0]
        effect = sim.history.redone_by.get(first, first)
        call = Call(tool, ref, thing, context.idempotency_key, node, effect)
        self.calls.append(call)
        sim.tell(f"calls {tool} for {ref}")
        sim.notify("on_call", call)
        trouble = self._random.choice((*TROUBLES, *[None] * (4 if flaky else 16)))
        if not sim.faults.active:
            trouble = None
        try:
            sim.faults.at("before the world changes")
            await self._pass_time(node, self._random.choice((0.01, 0.01, 0.3, 2, 7)))
            if trouble == "refuses":
                raise self._random.choice(REFUSALS)()
            if trouble == "loses the request":
                raise self._random.choice((*SILENCES, *DOUBTS))()
            if thing is not None and trouble == "lands late":
                call.in_transit = True
                sim.act(self._land(call, sim.history.effects[effect].intents()[-1].data.attempt))
                raise self._random.choice(SILENCES)()
            if thing is not None:
                self._change(call)
                sim.faults.at("after the world changes")
            await asyncio.sleep(3600 if trouble == "hangs" else 0.01)
            if trouble == "loses its answer":
                sim.count("fault: a client gave up after the world changed")
                raise self._random.choice((*SILENCES, *DOUBTS))()
            return ref
        finally:
            call.ended = True

    def _change(self, call):
        self.changes[call.thing].append(call)
        self._sim.tell(f"changes {call.thing}")
        self._sim.notify("on_change", call)

    async def _land(self, call, attempt):
        cluster, jumped = self._sim.cluster, self._sim.cluster.jumped
        await asyncio.sleep(self._random.choice((0.5, 3)))
        # No runtime can see a request that outlives its sender or its tool's timeout.
        if call.node.runtime and call.node.now() < attempt.deadline and cluster.jumped == jumped:
            self._sim.count("fault: a request landed after its client gave up")
            self._change(call)
        call.in_transit = False

    async def _pass_time(self, node, seconds):
        stalls = node.stalls - node.stalled
        await asyncio.sleep(seconds)
        # No runtime can stop a process that freezes between its last await and its act.
        while stalls != node.stalls:
            stalls = node.stalls
            await asyncio.sleep(0.001)

    async def look(self, thing, *, always_answers=False):
        """For `reconcile`: the truth as it was a moment ago, or no answer."""
        changes = list(self.changes[thing])
        self._sim.count(f"reconcile found it {'done' if changes else 'not done'}", thing)
        await asyncio.sleep(0.01)
        if not always_answers and self._random.random() < 0.1:
            return None
        return Done(changes[0].ref) if changes else False
