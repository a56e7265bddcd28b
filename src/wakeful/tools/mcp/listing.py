"""A server's list of tools as the ledger has it: one stream a server, one event a change."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from wakeful.engine import signals, topics
from wakeful.engine.alerts import alert, alert_rows
from wakeful.engine.control import control_of
from wakeful.engine.events import EffectClass, Value
from wakeful.ledger.content import fingerprint
from wakeful.ledger.events import Event, EventData, event_type
from wakeful.ledger.store import Ledger
from wakeful.ledger.streams import Kind
from wakeful.ledger.transaction import NeedStream, Transaction
from wakeful.tools.mcp.spec import Options, servers_of

ACTOR = "mcp"


class Listed(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str
    schema: dict[str, Any]
    # What the server's hints would make of it.
    hinted: EffectClass = "once"

    def effect(self, options: Options) -> EffectClass:
        stated = options.stated_effect(self.name)
        return stated or (self.hinted if options.trust_hints else "once")


@event_type("mcp.listed")
class ToolsListed(EventData, frozen=True):
    """Its content is the list. `entry` is a digest of the server's entry in `.mcp.json`."""

    digest: bytes
    entry: bytes


class Latest(Value, frozen=True):
    seq: int = 0
    digest: bytes = b""
    entry: bytes = b""


def _reduce(latest: Latest, event: Event) -> Latest:
    if isinstance(data := event.data, ToolsListed):
        return Latest(event.seq, data.digest, data.entry)
    return latest


SERVER = Kind("mcp", Latest(), _reduce, project=lambda agent, old, new, event: alert_rows(event))


def tools_in(event: Event) -> list[Listed]:
    return event.read(list[Listed])


async def read(ledger: Ledger, server: str, seq: int) -> list[Listed]:
    place = (ledger.id_of(SERVER, server), seq)
    return tools_in((await ledger.events_at([place]))[place])


async def record(
    ledger: Ledger, server: str, tools: Sequence[Listed], entry: bytes, *, warn: bool
) -> int:
    """The event that holds this list. The same list again writes nothing."""
    digest = fingerprint([(t.name, t.description, t.schema, t.hinted) for t in tools])

    def decide(tx: Transaction) -> int:
        stream = tx.open(SERVER, server)
        latest = stream.state
        if (latest.digest, latest.entry) == (digest, entry):
            return latest.seq
        changed = warn and latest.seq and latest.digest != digest
        change = difference(tools_in(stream.event(latest.seq)), tools) if changed else ""
        seq = stream.append(ToolsListed(digest, entry), tools).seq
        if change:
            reason = (
                f'the MCP server "{server}" has changed its tools ({change}); '
                "agents keep the earlier list until `wakeful apply`"
            )
            alert(stream, "tools_changed", reason)
            _signal(tx, server, reason[: signals.LONGEST_DETAIL])
        return seq

    return await ledger.write(decide, NeedStream(SERVER, server), actor=ACTOR)


def _signal(tx: Transaction, server: str, detail: str) -> None:
    control = control_of(tx)
    for agent, defined in control.state.agents.items():
        if topics.subscribers(tx, topic := topics.SELF + agent) and server in servers_of(
            control.event(defined.definition).read().get("tools", ())
        ):
            payload = signals.payload("tools_changed", agent, detail)
            topics.publish(tx, topic, payload, topics.Published())


def difference(before: Sequence[Listed], after: Sequence[Listed]) -> str:
    old, new = ({tool.name: tool for tool in tools} for tools in (before, after))
    groups = {
        "added": new.keys() - old.keys(),
        "removed": old.keys() - new.keys(),
        "changed": {name for name in old.keys() & new.keys() if old[name] != new[name]},
    }
    return "; ".join(f"{how} {', '.join(sorted(names))}" for how, names in groups.items() if names)
