"""Triggers on the real clock: many due in one second, many idle, and one beside a storm."""

import asyncio
import math
import statistics
import time
from datetime import UTC, datetime

from wakeful import Agent, Context, Runtime, workflow

TRIGGERS = 10_000
SHAPES = ((100, 100), (TRIGGERS, 1))
IDLE_SECONDS = 20
# Seconds that applying the largest fleet may take before its triggers are due.
LEAD = 15

# By session, when its run first got to its own code.
started = {}


@workflow
async def note(ctx: Context, message: str) -> None:
    started.setdefault(message, time.time())


def trigger(agent, name, at):
    """It has a session of its own, so that no run waits for another."""
    moment = datetime.fromtimestamp(at, UTC)
    clock = {"at": moment.isoformat()} if at % 60 else {"cron": f"{moment:%M %H} * * *"}
    return {"name": name, **clock, "session": name, "message": f"{agent}/{name}"}


def fleet_of(agents, each, at):
    return [
        Agent(
            name=name, workflow="note", triggers=[trigger(name, f"t{n}", at) for n in range(each)]
        )
        for name in (f"a{n}" for n in range(agents))
    ]


async def work_through(url, agents, due):
    """The processor time that the worker takes from `due` until every trigger's run has ended."""
    count = sum(len(agent.triggers) for agent in agents)
    started.clear()
    async with Runtime(None, database_url=url, agents=agents, workflows=[note]) as runtime:
        await runtime.work(until_idle=True)
        if time.time() > due:
            raise SystemExit(f"applying the fleet took over {LEAD} s")
        await asyncio.sleep(due - time.time() - 0.05)
        before = time.process_time()
        while len(started) < count and time.time() < due + 120:
            await asyncio.sleep(0.05)
        await runtime.work(until_idle=True)
        busy = time.process_time() - before
        status = await runtime.status()
    succeeded = sum(agent.runs.get("succeeded", 0) for agent in status.agents)
    if (len(started), succeeded) != (count, count):
        raise SystemExit(f"{count} triggers started {len(started)} runs, and {succeeded} succeeded")
    return busy


def a_coming_minute():
    return math.ceil((time.time() + LEAD) / 60) * 60


async def herd(url, agents, each):
    due = a_coming_minute()
    busy = await work_through(url, fleet_of(agents, each, due), due)
    return f"{max(started.values()) - due:.1f} s ({busy:.1f} s of CPU)"


async def storm(url):
    due = a_coming_minute()
    times = {f"t{n}": due + n / 4 for n in range(1, 13)}
    triggers = [trigger("calm", name, at) for name, at in times.items()]
    calm = Agent(name="calm", workflow="note", triggers=triggers)
    await work_through(url, [*fleet_of(1, TRIGGERS, due), calm], due)
    delays = [(started[f"calm/{name}"] - at) * 1000 for name, at in times.items()]
    lasted = max(started.values()) - due
    return f"{statistics.median(delays):.0f} / {max(delays):.0f} ms (of {lasted:.1f} s)"


async def idle(url):
    agents = fleet_of(*SHAPES[0], a_coming_minute() + 3600)
    async with Runtime(None, database_url=url, agents=agents, workflows=[note]) as runtime:
        await runtime.work(until_idle=True)
        before = time.process_time()
        await asyncio.sleep(IDLE_SECONDS)
        return f"{(time.process_time() - before) / IDLE_SECONDS:.2%} of a core"


async def main(databases):
    print("One worker. CPU is the worker's process, without a database server's.\n")
    print("| Measure |" + "".join(f" {name} |" for name in databases))
    print("|---|" + "--:|" * len(databases))
    for label, measure, *shape in (
        *(
            (f"Last start of {a:,} agents × {n} triggers due at once", herd, a, n)
            for a, n in SHAPES
        ),
        (f"Median / worst delay of a fire during another agent's {TRIGGERS:,}", storm),
        (f"{TRIGGERS:,} idle triggers", idle),
    ):
        results = []
        for fresh in databases.values():
            with fresh() as url:
                results.append(await measure(url, *shape))
        print(f"| {label} |" + "".join(f" {result} |" for result in results), flush=True)
