"""An untrusted caller may be a model. What they write is tainted, and the rest is refused."""

from typing import Any

from wakeful.runtime.tokens import Caller
from wakeful.server.api.operations import Operation
from wakeful.server.refusals import Refusal

# These changes carry no text of the caller's, or carry it with a taint.
_CHANGES = {"send", "cancel", "retry", "memory.add"} | {
    f"triggers.{name}" for name in ("fire", "backfill", "pause", "resume", "cancel")
}


def admit(caller: Caller, operation: Operation) -> None:
    if caller.trusted or operation.verb == "GET" or operation.name in _CHANGES:
        return
    # Deciding calls is all that this role is for, so whoever made the token chose that by name.
    if not (caller.role == "approver" and operation.ability == "approve"):
        raise _forbidden("do this")


def taint(operation: Operation, arguments: dict[str, Any]) -> None:
    """Change an untrusted caller's arguments, so that what they write is tainted."""
    match operation.name:
        case "send" if arguments["for_user"] is not None:
            raise _forbidden("send for another user")
        case "send":
            arguments["untrusted"] = True
        case "memory.add" if arguments["trust"] not in (None, "untrusted"):
            raise _forbidden("write facts that are trusted")
        case "memory.add":
            arguments["trust"] = "untrusted"
        case "triggers.fire" if arguments["payload"] is not None or arguments["headers"]:
            raise _forbidden("give a trigger a payload or headers")


def _forbidden(action: str) -> Refusal:
    advice = "if no model holds it, make one with `wakeful tokens create --trusted`"
    return Refusal(403, "forbidden", f"an untrusted token may not {action}; {advice}")
