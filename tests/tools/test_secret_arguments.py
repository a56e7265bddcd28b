"""A workflow's arguments are stored as JSON, in which Pydantic masks a secret."""

import pytest
from pydantic import BaseModel, SecretStr

from wakeful import Agent, Context, tool, workflow
from wakeful.testing import fleet


class Login(BaseModel):
    password: SecretStr


@pytest.mark.parametrize("secret", [SecretStr("hunter2"), [Login(password="hunter2")]])
async def test_a_secret_is_refused_and_not_passed_on_as_asterisks(secret):
    @tool
    def sign_in(login: object) -> None:
        pass

    @workflow
    async def flow(ctx: Context) -> None:
        await ctx.call(sign_in, "**********")
        await ctx.call(sign_in, secret)

    agents = [Agent(name="a", workflow="flow", tools=["sign_in"])]
    async with fleet(None, agents=agents, tools=[sign_in], workflows=[flow]) as f:
        run = await (await f.send("a")).wait()
        assert (run.status, len(f.outbox)) == ("failed", 1)
        assert "call.credential" in run.reason and "hunter2" not in run.reason
