"""An unattended run that succeeds although one of its writes failed."""

import contextlib

import pytest

from wakeful import Context, StepFailed, tool, workflow

POSTS = [{"call": "post"}, "Done, or not."]
MODEL_AGENT = {"workflow": None, "model": "ollama:unused", "tools": ["post"]}
ALERTED = {"on_failure": {"deliver": "file:alerts.jsonl"}}
CHANGED = {"tool": "head", "changed": True}


class Forge:
    """Its `post` fails while `failures` lasts."""

    def __init__(self):
        self.head, self.failures, self.posts = 0, 10**6, 0

        @tool(effect="read")
        async def head() -> int:
            return self.head

        @tool
        async def post() -> str:
            if self.failures:
                self.failures -= 1
                raise PermissionError("401 token expired")
            self.posts += 1
            return "ok"

        @tool(unique=["ref"])
        async def pay(ref: str) -> str:
            return "paid"

        self.tools = [head, post, pay]


@pytest.fixture
def forge():
    return Forge()


@workflow
async def catching(ctx: Context, message: str) -> None:
    with contextlib.suppress(StepFailed):
        await ctx.call("post")


@workflow
async def careless(ctx: Context, message: str) -> None:
    await ctx.call("post")


@workflow
async def delegating(ctx: Context, message: str) -> None:
    for agent in message.split():
        with contextlib.suppress(StepFailed):
            await ctx.run(agent, "child")


WORKFLOWS = [catching, careless, delegating]


async def test_three_days_of_failed_writes_raise_one_alert_and_lose_no_change(
    stage, forge, database_url
):
    stage.define(every="12h", when=CHANGED, agent=MODEL_AGENT | ALERTED)
    async with stage.open(tools=forge.tools, model=POSTS, database_url=database_url) as f:
        for _ in range(3):
            await f.advance("1d")
            [alert] = (await f.status()).alerts
            await f.restart()
        assert (alert.code, alert.source) == ("write_failed", "a:t")
        assert '"post"' in alert.message and "401 token expired" in alert.message
        assert (len(f.delivered), await stage.history()) == (1, ["write_failed"] * 6)

        forge.failures = 0
        await f.advance("1d")
        assert (forge.posts, (await f.status()).healthy) == (1, True)
        assert (await stage.history())[-2:] == ["fired", "unchanged"]


async def test_such_a_run_is_no_success_for_silence_or_for_the_agents_after_it(stage, forge):
    stage.define(every="1h", expect_success_within="90m", agent=MODEL_AGENT)
    stage.define("b", after="a")
    async with stage.open(tools=forge.tools, model=POSTS) as f:
        await f.advance("2h")
        assert await stage.alerts() == ["silent", "write_failed"]
        assert await stage.history("b:t") == ["upstream_failed"] * 2

        forge.failures = 0
        await f.advance("1h")
        assert (await stage.alerts(), await stage.statuses("b")) == ([], ["succeeded"])


async def test_a_write_that_later_works_a_denial_a_duplicate_and_a_chat_raise_none(stage, forge):
    keys = {"tools": ["post", "pay"], "policy": {"deny": {"tool": "pay", "if": 'args.ref == "no"'}}}
    stage.define(event="news", agent=MODEL_AGENT | keys)
    pays = [{"call": "pay", "args": {"ref": ref}} for ref in ("x", "x", "no")]
    async with stage.open(tools=forge.tools, model=[POSTS[0], *pays, *POSTS]) as f:
        await (await f.send("a", "by hand")).wait()
        forge.failures = 1
        await f.publish("news")
        assert (await stage.alerts(), forge.posts) == ([], 1)


@pytest.mark.parametrize(
    ("top", "below", "failures", "alerts"),
    [
        ("catching", "", 1, []),
        ("delegating", "model", 1, ["write_failed"]),
        ("delegating", "middle", 1, ["write_failed"]),
        ("delegating", "model middle", 1, []),
        ("delegating", "catching careless", 2, []),
        ("model", "model", 1, ["write_failed"]),
        ("model", "careless", 1, ["write_failed"]),
        ("model", "catching", 1, []),
    ],
)
async def test_a_childs_failed_write_counts_unless_it_was_caught_or_made_up_for(
    stage, forge, top, below, failures, alerts
):
    def delegate(agent):
        return [{"call": "delegate", "args": {"agent": agent, "message": "Go."}}, "Done."]

    forge.failures = failures
    stage.define("model", agent=MODEL_AGENT)
    stage.define("middle", agent=MODEL_AGENT | {"delegates": ["model"]})
    for name in ("catching", "careless"):
        stage.define(name, agent={"workflow": name, "tools": ["post"]})
    keys = {"delegates": [below]} if top == "model" else {"workflow": top, "model": None}
    stage.define(event="news", message=below or "Go.", agent=MODEL_AGENT | keys)
    scripts = {"model": POSTS, "middle": delegate("model"), "*": delegate(below)}
    async with stage.open(tools=forge.tools, model=scripts, workflows=WORKFLOWS) as f:
        await f.publish("news")
        assert (await stage.statuses(), forge.failures) == (["succeeded"], 0)
        assert await stage.alerts() == alerts


async def test_a_failed_run_that_is_retried_still_answers_for_its_failed_write(stage, forge):
    stage.define(event="news", message="news", agent=MODEL_AGENT)
    steps = [{"when": 'message == "news"', **each} for each in (POSTS[0], {"error": "rejected"})]
    async with stage.open(tools=forge.tools, model=[*steps, "Done."]) as f:
        await f.publish("news")
        await f.settle()
        await (await f.send("a", "in between")).wait()
        await f.retry((await f.runs("a"))[0].run)
        assert await stage.alerts() == ["write_failed"]


async def test_a_run_that_needs_no_write_does_not_end_the_alert_for_a_day(stage, forge):
    stage.define(event="news", message="{{ event }}", agent=MODEL_AGENT)
    script = [{"when": 'message == "post"', "call": "post"}, "Done."]
    async with stage.open(tools=forge.tools, model=script) as f:
        for text in ("post", "look"):
            await f.publish("news", text)
        assert await stage.alerts() == ["write_failed"]

        await f.advance("1d")
        await f.publish("news", "look")
        assert await stage.alerts() == []


@pytest.mark.slow
async def test_a_chain_of_one_off_wakeups_keeps_one_alert_until_the_tool_works(stage, forge):
    stage.define(agent=MODEL_AGENT | {"tools": ["post", "schedule_wakeup"]})
    again = {"call": "schedule_wakeup", "args": {"message": "again", "after": "8h"}}
    async with stage.open(tools=forge.tools, model=[again, *POSTS]) as f:
        await (await f.send("a", "start")).wait()
        assert await stage.alerts() == []
        for _ in range(9):
            await f.advance("8h")
            assert await stage.alerts() == ["write_failed"]

        forge.failures = 0
        await f.advance("8h")
        assert await stage.alerts() == []
