"""An event loop on virtual time that runs several processes, in an order that a seed chooses.

Within a process callbacks keep their order, as asyncio promises. Between processes anything goes.
"""

import asyncio
import contextvars
import heapq
import itertools
from collections import deque

PROCESS = contextvars.ContextVar("process")

# A seed takes a few thousand steps. Far more means that something is spinning.
MOST_STEPS = 300_000


class Violation(Exception):
    """An invariant does not hold."""

    def __init__(self, invariant, detail):
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


class Process:
    def __init__(self, name):
        self.name, self.ready = name, deque()
        self.dead = self.stalled = False
        self.connections = []

    @property
    def in_transaction(self):
        return any(connection.in_transaction for connection in self.connections)

    @property
    def runnable(self):
        # A stall takes hold after the transaction, or it would stop every other process too.
        return not self.dead and (not self.stalled or self.in_transaction)


class Handle:
    __slots__ = ("arguments", "callback", "context")

    def __init__(self, callback, arguments, context):
        self.callback, self.arguments = callback, arguments
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.callback = None

    def cancelled(self):
        return self.callback is None


class Loop(asyncio.AbstractEventLoop):
    def __init__(self, random, after_job):
        self._random, self._after_job = random, after_job
        self._now, self._timers, self._order = 0.0, [], itertools.count()
        self._tasks, self._failure, self._ended = {}, None, False
        # People, the world and the faults, none of which ever stalls or dies.
        self.outside = Process("outside")
        self.processes = [self.outside]

    def run(self, main):
        """Run a coroutine to its end, or to the first failure anywhere."""
        asyncio._set_running_loop(self)
        try:
            task = self.spawn(self.outside, main)
            for _ in range(MOST_STEPS):
                self._step()
                if self._failure is not None:
                    raise self._failure
                if task.done():
                    return task.result()
            raise Violation("nothing spins", f"{MOST_STEPS:,} steps were not enough")
        finally:
            self._unwind()
            asyncio._set_running_loop(None)

    def fail(self, error):
        """End the run after this step. Raising instead would let the engine catch the error."""
        if self._failure is None:
            self._failure = error

    def spawn(self, process, work):
        context = contextvars.copy_context()
        context.run(PROCESS.set, process)
        return self.create_task(work, context=context)

    def _step(self):
        while True:
            while self._timers and self._timers[0][0] <= self._now:
                if (handle := heapq.heappop(self._timers)[2]).callback is not None:
                    handle.context[PROCESS].ready.append(handle)
            if able := [each for each in self.processes if each.ready and each.runnable]:
                break
            self._now = self._timers[0][0]
        handle = (self._random.choice(able) if len(able) > 1 else able[0]).ready.popleft()
        if handle.callback is not None:
            handle.context.run(handle.callback, *handle.arguments)

    def _unwind(self):
        """Finish every task now, the dead processes' too, so that none runs in a later seed."""
        self._ended = True
        while self._tasks:
            for task in list(self._tasks):
                task.cancel()
            for process in self.processes:
                for _ in range(len(process.ready)):
                    if (handle := process.ready.popleft()).callback is not None:
                        handle.context.run(handle.callback, *handle.arguments)

    # What asyncio and the engine ask of a loop.

    def time(self):
        return self._now

    def call_soon(self, callback, *arguments, context=None):
        handle = Handle(callback, arguments, context)
        handle.context.get(PROCESS, self.outside).ready.append(handle)
        return handle

    def call_at(self, when, callback, *arguments, context=None):
        handle = Handle(callback, arguments, context)
        heapq.heappush(self._timers, (when, next(self._order), handle))
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        # Time always moves a little, or rounding could wake a sleeper just too early for ever.
        return self.call_at(self._now + max(delay, 0) + 1e-5, callback, *arguments, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, work, **options):
        task = asyncio.Task(work, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop, context=contextvars.Context())
        return task

    def run_in_executor(self, executor, work, *arguments):
        """A thread's work is one step, taken a little later and answered later still."""
        answer, process = self.create_future(), PROCESS.get()

        def job():
            if self._ended or answer.cancelled():
                return
            # It might wait for SQLite's lock, whose holder could then never run.
            if any(each.in_transaction for each in self.processes if each is not process):
                self.call_later(0.001, job)
                return
            try:
                outcome = answer.set_result, work(*arguments)
            except Exception as error:
                outcome = answer.set_exception, error
            self._after_job()
            slow = self._random.random() < 0.03 and not process.in_transaction
            self.call_later(self._random.uniform(0, 0.3 if slow else 0.002), deliver, *outcome)

        def deliver(settle, value):
            if not answer.done():
                settle(value)

        self.call_later(self._random.uniform(0, 0.002), job)
        return answer

    def call_exception_handler(self, context):
        """asyncio calls this from the garbage collector, whose timing no seed decides."""

    def get_debug(self):
        return False

    def is_running(self):
        return not self._ended

    def is_closed(self):
        return False
