"""A model that bills for what it is asked, for the tests of budgets."""

import asyncio
from unittest import mock

from wakeful import Agent, tool
from wakeful.models.catalog import Models
from wakeful.models.messages import Reply, Text, ToolCall, Usage
from wakeful.testing import fleet

MODEL = "ollama:metered"
# A token of input costs a micro-dollar, and one of output ten.
PRICES = f"prices: {{'{MODEL}': {{input: 1, output: 10, cache_read: 0.1}}}}\n"


@tool(effect="read")
async def look(page: int) -> int:
    return page


class Provider:
    """Each run makes `calls` tool calls and then answers. If `stalled`, it awaits `release`."""

    tools = (look,)

    def __init__(self, folder):
        self.folder, self.calls, self.usage = folder, 0, Usage(500, 100)
        self.stalled, self.troubles = False, []
        self._heard, self.release = asyncio.Event(), asyncio.Event()
        self.requests, self.billed = [], []

    async def reply(self, request, on_text):
        self.requests.append(request)
        self._heard.set()
        if self.stalled:
            await self.release.wait()
        if self.troubles:
            raise self.troubles.pop(0)
        self.billed.append(self.usage)
        part = Text("done")
        if request.purpose != "summary" and request.ordinal < self.calls:
            part = ToolCall(f"c{len(self.requests)}", "look", {"page": len(self.requests)})
        return Reply((part,), MODEL, self.usage)

    async def asked(self, times):
        while len(self.requests) < times:
            self._heard.clear()
            await asyncio.wait_for(self._heard.wait(), 10)

    def configure(self, settings="", **budgets):
        (self.folder / "wakeful.yaml").write_text(PRICES + settings)
        (self.folder / "agents").mkdir(exist_ok=True)
        for name, keys in budgets.items():
            keys = f"model: {MODEL}\ntools: [look]\nsettings: {{max_tokens: 400}}\n{keys}"
            (self.folder / "agents" / f"{name}.md").write_text(f"---\n{keys}\n---\nWork.\n")

    def fleet(self, *, tools=(), **more):
        return fleet(self.folder, tools=[*self.tools, *tools], **more)

    def installed(self):
        return mock.patch.object(Models, "get", lambda models, name: self)


def flow(workflow, *tools, **budget):
    """The arguments of a fleet with one workflow agent, `flow`."""
    names = [each.name for each in tools]
    agent = Agent(name="flow", workflow=workflow.name, tools=names, budget=budget)
    return {"agents": [agent], "workflows": [workflow], "tools": tools}
