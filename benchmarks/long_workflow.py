"""The cost of a step as one run of a workflow grows long."""

import statistics
import time

from wakeful import Agent, Context, Runtime, tool, workflow

STEPS = 10_000
MARKS = (1_000, 2_500, 5_000, 10_000)
# Steps that are timed up to each mark. Only these park: a replay costs the same either way.
WINDOW, PARKED_WINDOW = 500, 10

times = {}


@tool
async def record(number: int) -> int:
    times[number] = time.perf_counter()
    return number


@workflow
async def count(ctx: Context, parks: bool) -> None:
    for number in range(STEPS + 1):
        if parks and any(0 <= mark - number < PARKED_WINDOW for mark in MARKS):
            await ctx.wait_for("next")
        await ctx.call(record, number=number)


async def measure(url, parks):
    agents = [Agent(name="a", workflow="count", tools=["record"])]
    code = {"agents": agents, "tools": [record], "workflows": [count]}
    times.clear()
    async with Runtime(None, database_url=url, **code) as runtime:
        handle = await runtime.send("a", parks)
        while (run := await handle.wait()).code == "signal":
            await runtime.signal("a", "next")
    if (run.status, len(times)) != ("succeeded", STEPS + 1):
        raise SystemExit(f"the run is {run.status} after {len(times)} steps: {run.reason}")
    window = PARKED_WINDOW if parks else WINDOW
    return [
        statistics.median(times[n] - times[n - 1] for n in range(mark - window + 1, mark + 1))
        for mark in MARKS
    ]


async def main(databases):
    print(f"Median ms a step, over the {WINDOW} steps before each mark.")
    print(f"One that parks does so for a signal, before each of the last {PARKED_WINDOW}.\n")
    print("| Workflow | Database |" + "".join(f" At step {mark:,} |" for mark in MARKS))
    print("|---|---|" + "--:|" * len(MARKS))
    for label, parks in (("Never parks", False), ("Parks at every step", True)):
        for name, fresh in databases.items():
            with fresh() as url:
                costs = await measure(url, parks)
            print(f"| {label} | {name} |" + "".join(f" {cost * 1000:,.2f} |" for cost in costs))
