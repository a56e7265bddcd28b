"""Keeps a limited caller to their agents and memory scopes. What is not named here is refused."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from wakeful.engine.names import Names
from wakeful.engine.sessions import agent_of
from wakeful.errors import InvalidInput, NotFound
from wakeful.memory.reading import Reader
from wakeful.names import quoted
from wakeful.runtime.lookup import agent_names
from wakeful.runtime.memory import MemoryView
from wakeful.runtime.runtime import Runtime
from wakeful.runtime.tokens import Caller
from wakeful.server import access
from wakeful.server.api.operations import Operation
from wakeful.server.refusals import Refusal
from wakeful.triggers.state import TRIGGER

# What an operation is about, and so which of its arguments says whose it is.
Subject = Literal["agent", "session", "run", "approval", "approvals", "trigger", "read", "write"]

_NAMES: Mapping[Subject, Sequence[str]] = {
    "agent": ("send", "runs", "sessions", "triggers.list"),
    "session": ("log", "follow", "context", "artifacts", "artifact", "signal"),
    "run": ("get_run", "wait", "checklist", "cancel", "retry"),
    "approval": ("get_approval", "approve", "deny"),
    "approvals": ("approvals",),
    "trigger": [
        f"triggers.{name}"
        for name in ("next", "history", "fire", "backfill", "pause", "resume", "cancel")
    ],
    "read": [
        f"memory.{name}" for name in ("search", "get", "fact", "history", "conflicts", "export")
    ],
    "write": ("memory.add",),
}
SUBJECTS = {name: subject for subject, names in _NAMES.items() for name in names}


def admit(caller: Caller, operation: Operation) -> None:
    """Refuse an operation that the caller may not use, whatever its arguments."""
    if operation.name == "me":
        return
    match SUBJECTS.get(operation.name) if caller.limited else None:
        case None:
            access.require(caller, operation.ability)
        case "read" if not caller.read:
            raise _forbidden("this token may read no memory")
        case "write" if not caller.write:
            raise _forbidden("this token may write to no memory")
        case "read" | "write":
            pass
        case _ if not caller.agents:
            raise _forbidden("this token reaches no agent")
        case _:
            access.require_role(caller, operation.ability)


def admits(caller: Caller, operation: Operation) -> bool:
    try:
        admit(caller, operation)
    except Refusal:
        return False
    return True


async def confine(
    runtime: Runtime, caller: Caller, operation: Operation, arguments: dict[str, Any]
) -> None:
    """Refuse arguments that lead outside the limits. Another agent's things do not exist."""
    agents, names = caller.agents or (), await agent_names(runtime._parts.ledger)
    match SUBJECTS.get(operation.name):
        case "agent":
            if arguments["agent"] is None and len(agents) > 1:
                raise InvalidInput(f'give "agent", as one of this token\'s: {", ".join(agents)}')
            if arguments["agent"] is None:
                arguments["agent"] = agents[0]
            agent = agent_of(arguments["agent"])
        case "session" if operation.name != "signal" or arguments["run"] is None:
            agent = agent_of(arguments["session"])
        case "session" | "run":
            agent = agent_of((await runtime.get_run(arguments["run"])).session)
        case "approval":
            agent = agent_of((await runtime.get_approval(arguments["id"])).session)
        case "trigger":
            agent = TRIGGER.agent(arguments["trigger"])
        case "read":
            return _check_reading(caller, arguments, names)
        case "write":
            return await _check_writing(runtime, caller, arguments, names)
        case _:
            return None
    if not any(names.same(agent, each) for each in agents):
        raise NotFound(agent)
    return None


def memory_of(runtime: Runtime, caller: Caller) -> MemoryView:
    """As an agent with these scopes would see it, so with nothing that is quarantined."""
    return MemoryView(runtime._parts, Reader(tuple(caller.read or ()), caller.user))


def _check_reading(caller: Caller, arguments: dict[str, Any], names: Names) -> None:
    if arguments["as_agent"] is not None:
        raise _forbidden("a limited token sees memory as itself, and not as an agent")
    if (scope := arguments.get("scope")) is not None:
        _require_scope("read", scope, caller.read or (), names)


async def _check_writing(
    runtime: Runtime, caller: Caller, arguments: dict[str, Any], names: Names
) -> None:
    _require_scope("write", arguments["scope"], caller.write or (), names)
    if arguments["trust"] not in (None, "untrusted"):
        raise _forbidden("a limited token's facts have its user's trust, or are untrusted")
    if arguments["based_on"] is not None:
        await memory_of(runtime, caller).fact(arguments["based_on"])


def _require_scope(verb: str, scope: str, allowed: Sequence[str], names: Names) -> None:
    if names.stored_scope(scope) not in map(names.stored_scope, allowed):
        raise _forbidden(f"this token may not {verb} {quoted(scope)}, only: {', '.join(allowed)}")


def _forbidden(message: str) -> Refusal:
    return Refusal(403, "forbidden", message)
