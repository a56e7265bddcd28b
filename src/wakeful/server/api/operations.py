"""Every route under /v1. Each is a method of the Python API, whose signature gives its fields.

The server and the command line's client are both made from this table.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from wakeful.server.access import Ability
from wakeful.server.api import adapted

# "earlier": the method takes `before`. "later": it takes `after`. "whole": it lists everything.
# "latest" and "best": it takes only a limit, and gives the wanted ones last, or first.
Paging = Literal["earlier", "later", "whole", "latest", "best"]


@dataclass(frozen=True)
class Operation:
    name: str
    """The way to the method from a `Runtime`, such as `memory.add`."""
    verb: Literal["GET", "POST"]
    path: str
    ability: Ability
    paging: Paging | None = None
    actor: str | None = "user"
    """The argument that the token fills."""
    repeatable: bool = True
    """Whether sending it twice does no more than sending it once, or it takes a key."""
    instead: Callable[..., Any] | None = None
    """A function of the runtime and the caller, where the method will not do as it is."""
    status: int = 200


def _get(name: str, path: str, ability: Ability = "look", **more: Any) -> Operation:
    return Operation(name, "GET", path, ability, **more)


def _post(name: str, path: str, ability: Ability = "administer", **more: Any) -> Operation:
    return Operation(name, "POST", path, ability, **more)


# A session's key may hold slashes, so each of its routes ends in one fixed word.
_SESSION = "/sessions/{session:path}"
_TRIGGER = "/triggers/{trigger:path}"

OPERATIONS = (
    _get("me", "/me", "follow", instead=adapted.me),
    _get("status", "/status"),
    _get("demand", "/demand"),
    _get("usage", "/usage", paging="whole"),
    _post("pause", "/pause"),
    _post("resume", "/resume"),
    _post("publish", "/topics/{topic:path}/events"),
    _get("why", "/why/{id}"),
    _post("rollback", "/rollback"),
    _post("erase", "/erase", actor="by"),
    _post("prune", "/prune"),
    _post("verify", "/verify"),
    _post("rebuild", "/rebuild"),
    _post("check", "/project/check", instead=adapted.check),
    _post("doctor", "/project/doctor"),
    _post("apply", "/project/apply"),
    # Runs.
    _post("send", "/runs", "send", instead=adapted.send, status=202),
    _get("runs", "/runs", "follow", paging="earlier"),
    _get("get_run", "/runs/{run}", "follow"),
    _get("wait", "/runs/{run}/wait", "follow", instead=adapted.wait),
    _get("checklist", "/runs/{run}/checklist", "follow"),
    _post("cancel", "/runs/{run}/cancel", "send"),
    _post("retry", "/runs/{run}/retry", "send", instead=adapted.retry, repeatable=False),
    _post("retry_all", "/retry", instead=adapted.retry_all, repeatable=False),
    # Sessions.
    _get("sessions", "/sessions", "follow", paging="earlier"),
    _get("log", f"{_SESSION}/log", "follow", paging="later"),
    _get("follow", f"{_SESSION}/events", "follow"),
    _get("context", f"{_SESSION}/context", "follow"),
    _get("artifacts", f"{_SESSION}/artifacts", "follow", paging="whole"),
    _get("artifact", f"{_SESSION}/artifact", "follow"),
    _post("signal", f"{_SESSION}/signals", "send", instead=adapted.signal),
    _post("fork", f"{_SESSION}/fork", repeatable=False),
    # Approvals, effects and authority.
    _get("approvals", "/approvals", "follow", paging="earlier"),
    _get("get_approval", "/approvals/{id}"),
    _post("approve", "/approvals/{id}/approve", "approve"),
    _post("deny", "/approvals/{id}/deny", "approve"),
    _get("effects", "/effects", paging="earlier"),
    _post("resolve", "/effects/{id}/resolve", repeatable=False),
    _get("deliveries", "/deliveries", paging="latest"),
    _post("redeliver", "/deliveries/{id}/redeliver"),
    _get("grants", "/grants", paging="whole"),
    _post("grant", "/grants"),
    _post("revoke", "/grants/{id}/revoke"),
    _post("policy.explain", "/policy/explain", actor=None),
    _post("policy.test", "/policy/test"),
    _post("policy.learn", "/policy/learn"),
    _get("policy.schema", "/policy/schema", "administer"),
    _get("tokens.list", "/tokens", "administer", paging="whole"),
    _post("tokens.create", "/tokens", actor="by", repeatable=False),
    _post("tokens.revoke", "/tokens/{id}/revoke"),
    # Triggers.
    _get("triggers.list", "/triggers", paging="later"),
    _get("triggers.next", f"{_TRIGGER}/next"),
    _get("triggers.history", f"{_TRIGGER}/history", paging="latest"),
    _post("triggers.fire", f"{_TRIGGER}/fire"),
    _post("triggers.receive", f"{_TRIGGER}/receive", repeatable=False),
    _post("triggers.backfill", f"{_TRIGGER}/backfill"),
    _post("triggers.pause", f"{_TRIGGER}/pause"),
    _post("triggers.resume", f"{_TRIGGER}/resume"),
    _post("triggers.cancel", f"{_TRIGGER}/cancel"),
    # Memory.
    _get("memory.search", "/memory/search", paging="best"),
    _get("memory.get", "/memory/current"),
    _get("memory.history", "/memory/history", paging="latest"),
    _get("memory.conflicts", "/memory/conflicts", paging="latest"),
    _get("memory.quarantined", "/memory/quarantined", paging="latest"),
    _get("memory.export", "/memory/export"),
    _post("memory.import_file", "/memory/import", instead=adapted.import_file),
    _post("memory.add", "/memory/facts"),
    _get("memory.fact", "/memory/facts/{id}"),
    *(
        _post(f"memory.{change}", f"/memory/facts/{{id}}/{change}")
        for change in ("retract", "quarantine", "release", "settle", "dismiss", "share", "unshare")
    ),
)

BY_NAME = {operation.name: operation for operation in OPERATIONS}
