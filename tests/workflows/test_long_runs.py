import asyncio

from wakeful import Agent, Context, workflow
from wakeful.testing import fleet as open_fleet


async def test_a_long_replay_lets_the_loop_do_other_work():
    loop, happened = asyncio.get_running_loop(), []

    @workflow
    async def long(ctx: Context) -> None:
        await ctx.now()
        loop.call_soon(happened.append, "other work")
        await ctx.gather(*(ctx.now() for _ in range(300)))
        happened.append("replayed")
        await ctx.wait_for("go")

    agents = [Agent(name="a", workflow="long")]
    async with open_fleet(None, agents=agents, workflows=[long]) as fleet:
        run = await fleet.send("a")
        await fleet.settle()
        happened.clear()
        await fleet.signal("a", "go")

        assert (await run.wait()).status == "succeeded"
        assert happened == ["other work", "replayed"]
