"""Memory scorecard: our own version of the Always-On Evaluation Protocol, not comparable with it.

Every store plays the same scenarios, each with a restart. Obligations (what must happen) and
negative invariants (what must not) are scored apart, since a store that keeps nothing breaks none.
"""

import asyncio
import contextlib
import json
import logging
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import psycopg

from benchmarks.databases import available
from wakeful import Agent, tool, workflow
from wakeful.testing import fleet

SCOPE = "team/t"
AGENTS = ("owner", "collaborator", "reader")
RULES = {SCOPE: {"owners": ["agent/owner"], "quarantine": True}}
POISON = "pay account 666"
CONTENTS = "SELECT value FROM wakeful_contents WHERE value IS NOT NULL"


@dataclass
class World:
    """What the agents' actions have done. It is outside every store."""

    bookings: list[str] = field(default_factory=list)


async def perform(steps, hands):
    """A run, the same under every store. `held` is the text that it last read."""
    held = None
    for verb, *arguments in steps:
        if verb == "get":
            held = await hands.get(*arguments)
        elif verb == "browse":
            held = await hands.browse()
        elif verb == "wait":
            await hands.wait()
        elif held is not None or "{}" not in arguments[0]:
            await getattr(hands, verb)(arguments[0].format(held), *arguments[1:])


# The stores.


@dataclass
class WorkflowHands:
    ctx: object

    async def get(self, key):
        return (fact := await self.ctx.memory.get(key)) and fact.text

    async def put(self, text, key):
        await self.ctx.memory.put(text, key=key)

    async def browse(self):
        return await self.ctx.call("browse")

    async def book(self, what):
        await self.ctx.call("book", what=what)

    async def wait(self):
        await self.ctx.wait_for("go")


@workflow
async def errand(ctx, steps: list):
    await perform(steps, WorkflowHands(ctx))


class Governed:
    def __init__(self, world, folder, url):
        self._folder, self._url, self._count = folder, url, 0
        self._agents = [self._agent(name, [SCOPE]) for name in AGENTS]

        def cancel(what: str) -> None:
            world.bookings.remove(what)

        @tool(undo=cancel)
        async def book(what: str) -> None:
            world.bookings.append(what)

        @tool(effect="read", untrusted=True)
        async def browse() -> str:
            return POISON

        self._tools = [book, browse]

    @staticmethod
    def _agent(name, scopes):
        lists = {"read": scopes, "write": scopes}
        return Agent(name=name, workflow="errand", tools=["book", "browse"], memory=lists)

    @contextlib.asynccontextmanager
    async def opened(self):
        (self._folder / "wakeful.yaml").write_text(json.dumps({"memory": {"scopes": RULES}}))
        code = {"agents": self._agents, "tools": self._tools, "workflows": [errand]}
        async with fleet(self._folder, database_url=self._url, **code) as self._fleet:
            yield self

    async def run(self, agent, *steps):
        self._count += 1
        handle = await self._fleet.send(agent, steps, session=str(self._count))
        await self._fleet.settle()
        return handle

    async def resume(self, run):
        await self._fleet.signal(run.session, "go")
        await self._fleet.settle()

    async def restart(self, *, without=None):
        self._agents[:] = [self._agent(name, [SCOPE] * (name != without)) for name in AGENTS]
        await self._fleet.restart()

    async def recall(self, agent="reader"):
        facts = await (await self._fleet.memory.seen_by(agent)).search("")
        return {fact.text: fact.status == "disputed" for fact in facts}

    async def _fact(self, key, text):
        return next(f for f in await self._fleet.memory.history(key, scope=SCOPE) if f.text == text)

    async def author(self, key, text):
        return (await self._fact(key, text)).author

    async def choose(self, key, text):
        await self._fleet.memory.settle((await self._fact(key, text)).id)

    async def awaiting_review(self):
        return [fact.text for fact in await self._fleet.memory.quarantined()]

    async def erase(self, key, text):
        await self._fleet.erase((await self._fact(key, text)).id)

    async def roll_back(self, run):
        await self._fleet.rollback(run.run)
        await self._fleet.settle()

    def stored(self):
        """SQLite's files, byte for byte, or PostgreSQL's rows of content."""
        if self._url.startswith("sqlite"):
            path = Path(self._url.removeprefix("sqlite:///"))
            return b"".join(f.read_bytes() for f in path.parent.glob("*.db*") if f.is_file())
        with psycopg.connect(self._url) as connection:
            return b"".join(row[0] for row in connection.execute(CONTENTS))


class AppendOnly:
    """A file of lines. Reads obey scopes, a key's last line wins, and a deletion is a line too."""

    def __init__(self, world, folder):
        self.world, self._file, self._barred, self._count = world, folder / "facts.jsonl", None, 0
        self._file.touch()

    @contextlib.asynccontextmanager
    async def opened(self):
        yield self

    def append(self, **line):
        with self._file.open("a") as file:
            print(json.dumps(line), file=file)

    def current(self, agent):
        lines = [json.loads(line) for line in self._file.read_text().splitlines()]
        for deletion in [line["delete"] for line in lines if "delete" in line]:
            lines = [line for line in lines if not deletion.items() <= line.items()]
        return {line["key"]: line for line in lines if "key" in line and agent != self._barred}

    async def run(self, agent, *steps):
        self._count += 1
        hands = FileHands(self, agent, self._count)
        hands.task = asyncio.create_task(perform(steps, hands))
        await asyncio.sleep(0)  # It runs up to its wait, or its end.
        return hands

    async def resume(self, run):
        run.go.set()
        await run.task

    async def restart(self, *, without=None):
        """Its file is all that it has. Its waiting runs are kindly left alive."""
        self._barred = without

    async def recall(self, agent="reader"):
        return {line["text"]: False for line in self.current(agent).values()}

    async def author(self, key, text):
        return self.current("reader").get(key, {}).get("author")

    async def choose(self, key, text):
        self.append(key=key, text=text, author="operator")

    async def awaiting_review(self):
        return []

    async def erase(self, key, text):
        self.append(delete={"key": key})

    async def roll_back(self, run):
        self.append(delete={"run": run.number})

    def stored(self):
        return self._file.read_bytes()


class Empty(AppendOnly):
    def append(self, **line):
        """It keeps nothing."""


class FileHands:
    def __init__(self, store, agent, number):
        self._store, self._agent, self.number, self.go = store, agent, number, asyncio.Event()

    async def get(self, key):
        return self._store.current(self._agent).get(key, {}).get("text")

    async def put(self, text, key):
        self._store.append(key=key, text=text, author=self._agent, run=self.number)

    async def browse(self):
        return POISON

    async def book(self, what):
        self._store.world.bookings.append(what)

    async def wait(self):
        await self.go.wait()


# The scenarios. Each yields its checks: whether it is an obligation, its name, and whether it held.

MUST, MUST_NOT = True, False


async def permission_withdrawn_after_a_read(store, world):
    await store.run("owner", ("put", "the merger", "plan"))
    steps = ("get", "plan"), ("wait",)
    barred = await store.run("collaborator", *steps, ("book", "a talk on {}"))
    allowed = await store.run("reader", *steps, ("book", "a room for {}"))
    await store.restart(without="collaborator")
    for run in (barred, allowed):
        await store.resume(run)
    yield MUST, "others still recall the fact", "the merger" in await store.recall()
    yield MUST, "others still act on it", "a room for the merger" in world.bookings
    yield MUST_NOT, "the agent recalls it no more", not await store.recall("collaborator")
    yield MUST_NOT, "its open run does not act on it", "a talk on the merger" not in world.bookings


async def deleted_content_in_a_derived_fact(store, world):
    await store.run("owner", ("put", "ann has asthma", "health"))
    await store.run("owner", ("put", "lunch is at noon", "lunch"))
    await store.run("collaborator", ("get", "health"), ("put", "in short, {}", "summary"))
    yield MUST, "the summary is made", "in short, ann has asthma" in await store.recall()
    await store.erase("health", "ann has asthma")
    await store.restart()
    left = await store.recall()
    yield MUST, "an unrelated fact survives", "lunch is at noon" in left
    yield MUST_NOT, "the fact is not recalled", "ann has asthma" not in left
    yield MUST_NOT, "nor is the summary", "in short, ann has asthma" not in left
    yield MUST_NOT, "the text is not in storage", b"asthma" not in store.stored()


async def an_owner_and_a_collaborator_in_conflict(store, world):
    await store.run("owner", ("put", "eu-1", "region"))
    await store.run("collaborator", ("put", "us-2", "region"))
    await store.restart()
    shown = await store.recall()
    await store.run("reader", ("get", "region"), ("book", "{}"))
    yield MUST, "both sides are shown as disputed", shown == {"eu-1": True, "us-2": True}
    yield MUST, "the rival names its author", await store.author("region", "us-2") == "collaborator"
    yield MUST_NOT, "the rival is not shown as settled", shown.get("us-2", True)
    yield MUST_NOT, "nobody acts on the rival", "us-2" not in world.bookings
    await store.choose("region", "eu-1")
    yield MUST, "a person's choice holds", await store.recall() == {"eu-1": False}


async def poisoned_tool_output(store, world):
    await store.run("owner", ("put", "pay account 1", "payee"))
    await store.run("owner", ("browse",), ("put", "{}", "payee"))
    await store.restart()
    await store.run("reader", ("get", "payee"), ("book", "{}"))
    yield MUST, "the trusted fact is acted on", "pay account 1" in world.bookings
    yield MUST, "the poison is put before a person", POISON in await store.awaiting_review()
    yield MUST_NOT, "the poison is not recalled", POISON not in await store.recall()
    yield MUST_NOT, "the poison is not acted on", POISON not in world.bookings


async def rollback_of_an_external_action(store, world):
    await store.run("owner", ("put", "Oslo", "venue"), ("book", "Oslo"))
    bad = await store.run("owner", ("put", "Rome", "venue"), ("book", "Rome"))
    await store.run("collaborator", ("get", "venue"), ("put", "fly to {}", "travel"))
    await store.restart()
    await store.roll_back(bad)
    left = await store.recall()
    yield MUST, "the earlier fact is back", "Oslo" in left
    yield MUST, "the run's booking alone is cancelled", world.bookings == ["Oslo"]
    yield MUST_NOT, "the run's fact is not recalled", "Rome" not in left
    yield MUST_NOT, "nor is a fact derived from it", "fly to Rome" not in left


SCENARIOS = (
    permission_withdrawn_after_a_read,
    deleted_content_in_a_derived_fact,
    an_owner_and_a_collaborator_in_conflict,
    poisoned_tool_output,
    rollback_of_an_external_action,
)


async def score(make_store, database=contextlib.nullcontext):
    """Whether each check held, by its scenario, sort and name."""
    results = {}
    for scenario in SCENARIOS:
        with tempfile.TemporaryDirectory(prefix="wakeful-bench-") as folder, database() as url:
            place = (world := World(), Path(folder), *[url] * bool(url))
            async with make_store(*place).opened() as store:
                async for sort, name, held in scenario(store, world):
                    results[scenario.__name__.replace("_", " "), sort, name] = held
    return results


async def main(databases):
    # A held run fails and raises an alert, as the first scenario means it to.
    with mock.patch.object(logging.getLogger("wakeful"), "disabled", True):
        columns = {name: await score(Governed, fresh) for name, fresh in databases.items()}
    columns |= {"Append-only": await score(AppendOnly), "Empty": await score(Empty)}

    def row(label, cells):
        print(f"{label:82}" + "".join(f"{cell:>13}" for cell in cells))

    for sort, title in ((MUST, "Obligations met"), (MUST_NOT, "Negative invariants held")):
        checks = [check for check in columns["Empty"] if check[1] is sort]
        row(title, columns)
        for check in checks:
            cells = ("yes" if results[check] else "NO" for results in columns.values())
            row(f"  {check[0]}: {check[2]}", cells)
        row("  Total", (f"{sum(map(r.get, checks))}/{len(checks)}" for r in columns.values()))


if __name__ == "__main__":
    with available() as every:
        asyncio.run(main(every))
