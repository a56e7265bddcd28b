"""Waking a session with 100,000 past events, in a runtime that has not seen it since it opened."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from wakeful import Agent, Context, Runtime, tool, workflow

EVENTS = 100_000
ROUNDS = 5
RUNS_AT_A_TIME = 20
CALLS_A_RUN = 20

calls = []


@tool
async def record() -> None:
    calls.append(time.perf_counter())


@workflow
async def brief(ctx: Context) -> None:
    await ctx.gather(*(ctx.call(record) for _ in range(CALLS_A_RUN)))


@workflow
async def endless(ctx: Context, steps: int) -> None:
    for _ in range(steps // 100):
        await ctx.gather(*(ctx.call(record) for _ in range(100)))
    while True:
        await ctx.wait_for("next")
        await ctx.call(record)


AGENTS = [
    Agent(name="model", model="script:replies.yaml", tools=["record"]),
    Agent(name="busy", model="script:busy.yaml", tools=["record"]),
    Agent(name="brief", workflow="brief", tools=["record"]),
    Agent(name="endless", workflow="endless", tools=["record"]),
]


async def fill(runtime, agent):
    """Give the session its past, and return how many events that is."""
    if agent == "endless":
        await (await runtime.send(agent, EVENTS // 2)).wait()
    while True:
        sessions = await runtime.sessions(agent)
        if sessions and sessions[0].events >= EVENTS:
            return sessions[0].events
        await asyncio.gather(*(runtime.send(agent) for _ in range(RUNS_AT_A_TIME)))
        await runtime.work(until_idle=True)


async def wake(runtime, agent):
    """Seconds from the input to the session's first tool call."""
    # Another session loads the code and opens the connections, as any worker in service has.
    await (await runtime.send("model", session="warm-up")).wait()
    calls.clear()
    started = time.perf_counter()
    await (runtime.signal(agent, "next") if agent == "endless" else runtime.send(agent))
    await runtime.work(until_idle=True)
    if not calls:
        raise SystemExit(f"waking {agent} led to no call")
    return calls[0] - started


async def measure(url, agent):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "replies.yaml").write_text("- call: record\n- done\n")
        many = ", ".join(["{call: record}"] * CALLS_A_RUN)
        Path(folder, "busy.yaml").write_text(f"- calls: [{many}]\n- done\n")
        code = {"agents": AGENTS, "tools": [record], "workflows": [brief, endless]}
        async with Runtime(folder, database_url=url, **code) as runtime:
            events = await fill(runtime, agent)
        times = []
        for _ in range(ROUNDS):
            async with Runtime(folder, database_url=url, **code) as runtime:
                times.append(await wake(runtime, agent))
    return events, statistics.median(times), max(times)


async def main(databases):
    print(f"From the input to the first tool call, over {ROUNDS} rounds.")
    print("A model agent first reads its latest 100 to 200 runs, and asks a scripted model.\n")
    print("| Session | Database | Past events | Median ms | Slowest ms |\n|---|---|--:|--:|--:|")
    for label, agent in (
        ("Model agent, runs of 1 call", "model"),
        (f"Model agent, runs of {CALLS_A_RUN} calls", "busy"),
        (f"Workflow, runs of {CALLS_A_RUN} calls", "brief"),
        ("Workflow, all in the one open run, which is replayed", "endless"),
    ):
        for name, fresh in databases.items():
            with fresh() as url:
                events, median, slowest = await measure(url, agent)
            print(f"| {label} | {name} | {events:,} | {median * 1e3:,.1f} | {slowest * 1e3:,.1f} |")
