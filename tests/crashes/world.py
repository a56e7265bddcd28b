"""The world that the tools act on: a synced file, which Wakeful knows nothing about."""

import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

from wakeful import Done, ToolContext, tool

# Set in a worker process that is to die.
fatal_point: str | None = None


@dataclass(frozen=True)
class Record:
    """In order, each act of a tool or model and each named point that a worker passed."""

    folder: Path

    def add(self, *, sync=False, **entry):
        with (self.folder / "record.jsonl").open("a") as file:
            file.write(json.dumps(entry) + "\n")
            file.flush()
            if sync:
                os.fsync(file.fileno())

    def entries(self):
        file = self.folder / "record.jsonl"
        return list(map(json.loads, file.read_text().splitlines())) if file.exists() else []

    def points(self):
        """Each as a list of its names. A commit has a name for every event in it."""
        return [entry["point"] for entry in self.entries() if "point" in entry]

    def acts(self, name):
        """The idempotency key of each time that this happened."""
        return [entry["key"] for entry in self.entries() if entry.get("act") == name]

    def reach(self, *names):
        self.add(point=names)
        if fatal_point in names:
            os.kill(os.getpid(), signal.SIGKILL)


def act(call, name):
    record = Record(call.folder)
    record.reach(f"inside {name}, before its effect")
    record.add(act=name, key=call.idempotency_key, sync=True)
    record.reach(f"inside {name}, after its effect")


@tool(effect="read")
def price(call: ToolContext) -> int:
    act(call, "price")
    return 42


@tool(effect="idempotent")
async def reserve(call: ToolContext, amount: int) -> str:
    act(call, "reserve")
    return f"reserved {amount}"


def was_charged(call: ToolContext, order: str):
    charged = call.idempotency_key in Record(call.folder).acts("charge")
    return Done(f"{order}, charged") if charged else False


@tool(effect="once", unique="order", reconcile=was_charged)
def charge(call: ToolContext, order: str) -> str:
    act(call, "charge")
    return f"{order}, charged"


@tool(effect="once")
def mail(call: ToolContext, text: str) -> str:
    act(call, "mail")
    return f"{text}, mailed"


TOOLS = [price, reserve, charge, mail]
