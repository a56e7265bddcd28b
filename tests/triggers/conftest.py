"""Fleets of workflows that keep what they were woken with. They start on 7 January 2030."""

import contextlib

import pytest

from wakeful import Agent, Context, workflow
from wakeful.testing import fleet


class Stage:
    def __init__(self, folder):
        self.folder, self.agents = folder, []
        # The agents whose runs fail, and those whose runs wait for the signal `go`.
        self.failing, self.waiting = set(), set()
        self.events = []
        (folder / "wakeful.yaml").write_text("credentials: {hook: {env: HOOK}}")

    def define(self, name="a", *, agent=None, **trigger):
        """An agent with one trigger, named `t`. Its runs give their message as their output."""
        keys = {"workflow": "echo", "triggers": [{"name": "t", **trigger}] if trigger else []}
        keys = {key: value for key, value in (keys | (agent or {})).items() if value}
        self.agents[:] = [each for each in self.agents if each.name != name]
        self.agents.append(Agent(name=name, **keys))

    @contextlib.asynccontextmanager
    async def open(self, *, workflows=(), **options):
        @workflow
        async def echo(ctx: Context, message: str) -> str:
            self.events.append(ctx.event)
            agent = ctx.session.partition("/")[0]
            if agent in self.waiting:
                await ctx.wait_for("go")
            if agent in self.failing:
                raise ValueError("broken")
            return message

        code = {"agents": self.agents, "workflows": [echo, *workflows]}
        async with fleet(self.folder, **code, **options) as self.fleet:
            yield self.fleet
            assert (await self.fleet.verify()).faults == ()

    async def outputs(self, agent="a"):
        await self.fleet.settle()
        return [run.output for run in await self.fleet.runs(agent, limit=1000)]

    async def statuses(self, agent="a"):
        await self.fleet.settle()
        return [run.status for run in await self.fleet.runs(agent)]

    async def history(self, trigger="a:t"):
        """Each record's code, or else its outcome."""
        await self.fleet.settle()
        return [each.code or each.outcome for each in await self.fleet.triggers.history(trigger)]

    async def alerts(self):
        await self.fleet.settle()
        return sorted(alert.code for alert in (await self.fleet.status()).alerts)

    async def advice(self):
        return [alert.code for alert in (await self.fleet.status()).advice]

    async def go(self, session="a/main"):
        await self.fleet.signal(session, "go")
        await self.fleet.settle()


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)
