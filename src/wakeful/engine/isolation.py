"""Gives a suspect the worker to itself, so that if it kills the process again it dies alone.

While any suspect wants or has a turn, other sessions record their outcomes and start nothing.
Every wait here is bounded, since most suspects are innocent. The bounds grow with each worker
that a suspect has lost, so a guilty one is soon alone however busy the fleet is.
"""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import Enum, auto

from wakeful.clock import Clock, Timer
from wakeful.durations import MINUTE, SECOND
from wakeful.engine.flights import Flights

# These three are for a suspect that has lost one worker.
# How long a call waits for other suspects, before they all go together.
MAX_QUEUE_MS = 2 * SECOND
# How long a suspect waits for the `once` calls in flight to end.
MAX_DRAIN_MS = 5 * SECOND
# How long other sessions wait for a suspect that has started.
MAX_TURN_MS = 10 * SECOND
GROWTH = 3
MAX_WAIT_MS = 5 * MINUTE

# In place of an effect's id, for the trial of a run's own code.
TRIAL = 0


class Turn(Enum):
    WAITING = auto()
    ACTIVE = auto()
    # Its time is up, and it goes on like any other work.
    OVER = auto()


@dataclass(eq=False)
class _Suspect:
    stream: int
    effect: int
    losses: int
    turn: Turn = Turn.WAITING
    # Whether the steps that were decided before it asked have launched their calls.
    ready: bool = False
    waits_for_suspects: bool = True
    waits_for_calls: bool = True
    timers: list[Timer] = field(default_factory=list)


class Isolation:
    def __init__(self, clock: Clock, flights: Flights, wake: Callable[[int], None]) -> None:
        self._clock, self._flights, self._wake = clock, flights, wake
        self._suspects: dict[int, dict[int, _Suspect]] = {}
        # Dictionaries keep their order, so that the simulator's runs repeat.
        self._trials: dict[_Suspect, None] = {}
        self._calls: dict[_Suspect, None] = {}
        self._active: dict[_Suspect, None] = {}
        self._held: dict[int, None] = {}
        self._review_is_due = False

    @property
    def is_closed(self) -> bool:
        return bool(self._trials or self._calls or self._active)

    def ask(self, stream: int, effect: int, losses: int) -> Turn:
        """Asking again changes nothing, so a decision may ask. Its turn wakes the stream."""
        suspects = self._suspects.setdefault(stream, {})
        if (suspect := suspects.get(effect)) is None:
            suspect = suspects[effect] = _Suspect(stream, effect, losses)
            self._after(suspect, MAX_DRAIN_MS, self._stop_draining)
            if effect == TRIAL:
                self._trials[suspect] = None
                self._after(suspect, 2 * MAX_DRAIN_MS, self._end)
            else:
                self._calls[suspect] = None
                self._after(suspect, MAX_QUEUE_MS, self._stop_queueing)
        return suspect.turn

    def is_waiting(self, stream: int, effect: int) -> bool:
        suspect = self._suspects.get(stream, {}).get(effect)
        return suspect is not None and suspect.turn is Turn.WAITING

    def hold(self, stream: int) -> None:
        """Wake the stream once no suspect is left."""
        self._held[stream] = None

    def keep(self, stream: int, effects: Collection[int]) -> None:
        """After each step: of this stream's suspects, only these still need their turn."""
        if (suspects := self._suspects.get(stream)) is not None:
            for suspect in list(suspects.values()):
                suspect.ready = True
                if suspect.effect not in effects:
                    del suspects[suspect.effect]
                    self._dismiss(suspect)
            if not suspects:
                del self._suspects[stream]
        elif not self.is_closed:
            return
        self._review_soon()

    def clear(self) -> None:
        for stream in list(self._suspects):
            self.keep(stream, ())

    def _after(self, suspect: _Suspect, length: int, act: Callable[[_Suspect], None]) -> None:
        def on_time() -> None:
            act(suspect)
            self._review_soon()

        length = min(length * GROWTH ** (suspect.losses - 1), MAX_WAIT_MS)
        suspect.timers.append(self._clock.call_at(self._clock.now() + length, on_time))

    def _stop_queueing(self, suspect: _Suspect) -> None:
        suspect.waits_for_suspects = False

    def _stop_draining(self, suspect: _Suspect) -> None:
        suspect.ready, suspect.waits_for_calls = True, False

    def _start(self, suspect: _Suspect) -> None:
        self._dismiss(suspect)
        suspect.turn, self._active[suspect] = Turn.ACTIVE, None
        self._after(suspect, MAX_TURN_MS, self._end)
        self._wake(suspect.stream)

    def _end(self, suspect: _Suspect) -> None:
        self._dismiss(suspect)
        suspect.turn = Turn.OVER

    def _dismiss(self, suspect: _Suspect) -> None:
        while suspect.timers:
            suspect.timers.pop().cancel()
        for place in (self._trials, self._calls, self._active):
            place.pop(suspect, None)

    def _review_soon(self) -> None:
        if not self._review_is_due:
            self._review_is_due = True
            asyncio.get_running_loop().call_soon(self._review)

    def _review(self) -> None:
        self._review_is_due = False
        if not self.is_closed:
            held, self._held = self._held, {}
            for stream in held:
                self._wake(stream)
            return
        if any(suspect.effect == TRIAL for suspect in self._active):
            return
        drained = not self._flights.has_once_calls
        # Trials go first. They take milliseconds, and start no call for the next to wait for.
        for suspect in list(self._trials or self._calls):
            if self._active and suspect.effect == TRIAL:
                return
            has_room = not self._active or not suspect.waits_for_suspects
            if suspect.ready and has_room and (drained or not suspect.waits_for_calls):
                self._start(suspect)
