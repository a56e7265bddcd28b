"""Waking a session with 100,000 past events, in a runtime that has not seen it since it opened."""

import statistics
import tempfile
import time
from pathlib import Path

from wakeful import Agent, Context, Runtime, tool, workflow

EVENTS = 100_000
ROUNDS = 5
CALLS_A_RUN = 20

calls = []


@tool
async def record() -> None:
    calls.append((time.perf_counter(), time.process_time()))


@workflow
async def brief(ctx: Context) -> None:
    await ctx.gather(*(ctx.call(record) for _ in range(CALLS_A_RUN)))


@workflow
async def endless(ctx: Context) -> None:
    for _ in range(EVENTS // 500):
        await ctx.gather(*(ctx.now() for _ in range(250)))
    await ctx.wait_for("next")
    await ctx.call(record)


# One session is each of these in turn, so the first one's events are the past of them all.
# 118 runs of one call leave a model's view nearly as full as it gets.
STAGES = (
    ("Workflow, all in the one open run, which is replayed", {"workflow": "endless"}, 1),
    (f"Workflow, runs of {CALLS_A_RUN} calls", {"workflow": "brief"}, 1),
    ("Model agent, runs of 1 call", {"model": "script:replies.yaml"}, 118),
    (f"Model agent, runs of {CALLS_A_RUN} calls", {"model": "script:busy.yaml"}, 16),
)
OTHER = Agent(name="other", model="script:replies.yaml", tools=["record"])


async def wake(runtime, parked):
    """Seconds, and this process's CPU seconds, from the input to the session's first tool call."""
    # Another session loads the code and opens the connections, as any worker in service has.
    await (await runtime.send("other")).wait()
    calls.clear()
    started, spent = time.perf_counter(), time.process_time()
    await (runtime.signal("a", "next") if parked else runtime.send("a"))
    await runtime.work(until_idle=True)
    if not calls:
        raise SystemExit("waking the session led to no call")
    return calls[0][0] - started, calls[0][1] - spent


async def measure(folder, url, keys, runs):
    agents = [Agent(name="a", tools=["record"], **keys), OTHER]
    code = {"agents": agents, "tools": [record], "workflows": [brief, endless]}
    parked, times = keys.get("workflow") == "endless", []
    async with Runtime(folder, database_url=url, **code) as runtime:
        for _ in range(runs):
            await (await runtime.send("a")).wait()
        [session] = await runtime.sessions("a")
    for _ in range(1 if parked else ROUNDS):
        async with Runtime(folder, database_url=url, **code) as runtime:
            times.append(await wake(runtime, parked))
    waits, costs = zip(*times, strict=True)
    figures = (statistics.median(waits), max(waits), statistics.median(costs))
    return " | ".join([f"{session.events:,}", *(f"{each * 1e3:,.1f}" for each in figures)])


async def main(databases):
    print(f"From the input to the first tool call, over {ROUNDS} rounds, or one for the replay.")
    print("A model agent first reads the runs in its view, and asks a scripted model.\n")
    print("| Session | Database | Past events | Median ms | Slowest ms | CPU ms |")
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "replies.yaml").write_text("- call: record\n- done\n")
        many = ", ".join(["{call: record}"] * CALLS_A_RUN)
        Path(folder, "busy.yaml").write_text(f"- calls: [{many}]\n- done\n")
        for name, fresh in databases.items():
            with fresh() as url:
                for label, keys, runs in STAGES:
                    print(f"| {label} | {name} | {await measure(folder, url, keys, runs)} |")
