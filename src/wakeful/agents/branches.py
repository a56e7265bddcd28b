"""Drives a workflow's coroutines by hand, so that they do the same thing on every replay.

Code runs only when it is handed an outcome, and stops at its next request. No event loop is
involved, and parking is just letting the coroutines go.
"""

import asyncio
import contextlib
import contextvars
import types
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from wakeful.agents.hosting import Body
from wakeful.engine.activation import Interrupted
from wakeful.engine.blocking import drives_user_code
from wakeful.engine.events import Estimate
from wakeful.errors import InvalidInput

NOT_FROM_CTX = (
    "a workflow may await only what ctx gives it: use ctx.sleep and ctx.gather in place of "
    "asyncio's, and put other I/O in a tool"
)
# How often parked code may catch `Parked` and ask for another step before it is given up on.
MOST_REFUSALS = 100


class Parked(BaseException):
    """Unwinds a parked workflow. Nothing that code does after it is recorded, or acted on."""


class Ask(Struct, frozen=True):
    """A step that the code wants. `name` is what it is matched by."""

    name: str
    tool: str
    arguments: Mapping[str, Any]
    timeout: int | None = None
    retries: int | None = None
    # For a hosted step.
    body: Body | None = None
    estimate: Estimate | None = None


@dataclass(frozen=True)
class Fork:
    work: Sequence[Awaitable[Any]]


@types.coroutine
def suspend(request: Ask | Fork) -> Generator[Ask | Fork, Any, Any]:
    return (yield request)


@dataclass(eq=False)
class Branch:
    coroutine: Coroutine[Any, Any, Any]
    path: str
    parent: "Branch | None" = None
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    counts: Counter[str] = field(default_factory=Counter)
    children: "list[Branch]" = field(default_factory=list)
    unfinished: int = 0
    done: bool = False
    result: Any = None
    error: BaseException | None = None


# Gives an answer, in a tuple, for a step that needs no new effect.
Shortcut = Callable[[Branch, str, Ask], tuple[Any] | None]


class Branches:
    def __init__(self, coroutine: Coroutine[Any, Any, Any], shortcut: Shortcut) -> None:
        self.root = Branch(coroutine, "")
        # Steps that the code is waiting for and that no effect has been requested for.
        self.asked: dict[str, tuple[Branch, Ask]] = {}
        self._shortcut = shortcut

    @drives_user_code
    def resume(self, branch: Branch, value: Any = None) -> None:
        ready = deque([(branch, value)])
        with _NoEventLoop():
            while ready:
                self._advance(*ready.popleft(), ready)

    def _advance(self, branch: Branch, value: Any, ready: deque[tuple[Branch, Any]]) -> None:
        try:
            request = branch.context.run(branch.coroutine.send, value)
            while not isinstance(request, (Ask, Fork)):
                request = branch.context.run(branch.coroutine.throw, InvalidInput(NOT_FROM_CTX))
        except StopIteration as stop:
            self._finish(branch, stop.value, None, ready)
        except (KeyboardInterrupt, Interrupted):
            raise
        except BaseException as error:
            if isinstance(error, RuntimeError) and "running event loop" in str(error):
                error = InvalidInput(NOT_FROM_CTX).with_traceback(error.__traceback__)
            self._finish(branch, None, error, ready)
        else:
            if isinstance(request, Fork):
                self._fork(branch, request, ready)
            else:
                self._ask(branch, request, ready)

    def _ask(self, branch: Branch, ask: Ask, ready: deque[tuple[Branch, Any]]) -> None:
        branch.counts[ask.name] += 1
        step = f"{branch.path}{ask.name}#{branch.counts[ask.name]}"
        if (answer := self._shortcut(branch, step, ask)) is not None:
            ready.appendleft((branch, answer[0]))
        else:
            self.asked[step] = (branch, ask)

    def _fork(self, branch: Branch, fork: Fork, ready: deque[tuple[Branch, Any]]) -> None:
        branch.counts[""] += 1
        prefix = f"{branch.path}{branch.counts['']}."
        branch.children = [
            Branch(_as_coroutine(work), f"{prefix}{index}/", branch, branch.context.copy())
            for index, work in enumerate(fork.work)
        ]
        branch.unfinished = len(branch.children)
        ready.extend([(child, None) for child in branch.children] or [(branch, [])])

    def _finish(
        self,
        branch: Branch,
        result: Any,
        error: BaseException | None,
        ready: deque[tuple[Branch, Any]],
    ) -> None:
        branch.done, branch.result, branch.error = True, result, error
        if (parent := branch.parent) is not None:
            parent.unfinished -= 1
            if not parent.unfinished:
                finished, parent.children = parent.children, []
                ready.append((parent, finished))

    def close(self) -> None:
        with _NoEventLoop():
            _unwind(self.root)


def _as_coroutine(work: Awaitable[Any]) -> Coroutine[Any, Any, Any]:
    async def wait() -> Any:
        return await work

    return work if isinstance(work, Coroutine) else wait()


def _unwind(branch: Branch) -> None:
    for child in branch.children:
        _unwind(child)
    with contextlib.suppress(BaseException):
        for _ in range(0 if branch.done else MOST_REFUSALS):
            request = branch.context.run(branch.coroutine.throw, Parked())
            for work in request.work if isinstance(request, Fork) else ():
                _as_coroutine(work).close()
        branch.coroutine.close()


class _NoEventLoop:
    """Hides the loop, or `asyncio.timeout` in a workflow would cancel the task that drives it."""

    def __enter__(self) -> None:
        self._loop = asyncio._get_running_loop()
        asyncio._set_running_loop(None)

    def __exit__(self, *exception: object) -> None:
        asyncio._set_running_loop(self._loop)
