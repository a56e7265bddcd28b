import contextlib

import pytest

from tests.memory.team import Team, agent, browse, claim, deploy, ship
from wakeful.models.script import Script
from wakeful.testing import fleet


@pytest.fixture
async def team(tmp_path, monkeypatch):
    """Opens a `Team`, by default of the one agent `a`. Its ledger is verified at the end."""
    opened = Team(tmp_path)
    monkeypatch.setattr(Script, "reply", lambda _, *arguments: opened.reply(*arguments))

    async def open_(*agents, rules=None):
        opened.agents[:] = agents or [agent("a")]
        opened.set_rules(rules or {})
        code = {"agents": opened.agents, "tools": [deploy, browse, claim], "workflows": [ship]}
        opened.fleet = await stack.enter_async_context(fleet(tmp_path, model=["unused"], **code))
        return opened

    async with contextlib.AsyncExitStack() as stack:
        yield open_
        assert (await opened.fleet.verify()).faults == ()
