"""What `serve` says: a banner, then each change in the latest runs, and each approval."""

import asyncio
import contextlib
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from wakeful.cli.invocation import Invocation
from wakeful.cli.logs import clock
from wakeful.cli.terminal import Styled, fields
from wakeful.cli.wording import badge, counted, outcome, relative, show_approval
from wakeful.errors import StoreError

if TYPE_CHECKING:
    from wakeful import Approval, Run, Runtime

# These bound the cost of a look, and the lines that it prints, however busy the fleet is.
SECONDS_BETWEEN_LOOKS = 1.0
LATEST = 50
MOST_WATCHED = 200
RECHECKED_A_LOOK = 10
RUNS_A_LOOK = 12
APPROVALS_A_LOOK = 3
NAMES_IN_BANNER = 8
LINES_OF_OUTCOME = 6
LONGEST_OUTCOME = 600


async def show_banner(cli: Invocation, runtime: "Runtime", url: str) -> None:
    from wakeful.runtime.webhooks import Webhooks
    from wakeful.server.hooks import path_of

    status, triggers = await runtime.status(), await runtime.triggers.list()
    hooks = [
        {"trigger": hook.trigger, "kind": hook.kind, "url": url + path_of(hook.trigger)}
        for hook in await Webhooks(runtime).among(t.trigger for t in triggers if not t.next)
    ]
    if cli.json:
        server = {"pid": os.getpid(), "url": url, "hooks": hooks}
        cli.terminal.json({"event": "serving", **server, **fields(status)})
        return
    names = [agent.agent for agent in status.agents]
    if len(names) > NAMES_IN_BANNER:
        names[NAMES_IN_BANNER:] = [f"and {len(names) - NAMES_IN_BANNER:,} more"]
    coming = sorted((t.next, t.trigger) for t in triggers if t.next and t.status == "armed")
    database = status.database.removeprefix(f"{Path.cwd()}{os.sep}")
    cli.out.line("Serving the fleet ", Styled(status.fleet, "bold"), f" as process {os.getpid()}.")
    cli.out.line(Styled("  database  ", "dim"), database)
    cli.out.line(Styled("  address   ", "dim"), url)
    cli.out.line(Styled("  agents    ", "dim"), ", ".join(names) or "none")
    lines = [f"{hook['url']} ({hook['kind']})" for hook in hooks]
    if len(lines) > NAMES_IN_BANNER:
        lines[NAMES_IN_BANNER:] = [f"and {len(lines) - NAMES_IN_BANNER:,} more"]
    for index, line in enumerate(lines):
        cli.out.line(Styled(f"  {'' if index else 'webhooks':<10}", "dim"), line)
    for index, (at, trigger) in enumerate(coming[:3]):
        when = relative(at) if at > at.now(at.tzinfo) else "now"
        cli.out.line(Styled(f"  {'' if index else 'next':<10}", "dim"), f"{trigger} {when}")
    if status.agents and all(agent.paused for agent in status.agents):
        cli.out.line("The fleet is paused, until ", Styled(cli.spell("resume", "--all"), "cyan"))
    elif status.agents and not any(trigger.status == "armed" for trigger in triggers):
        cli.out.line("No trigger is armed. To give it work, in another terminal:")
        cli.out.line("  ", Styled(cli.spell("run", names[0], "Hello"), "cyan"))
    cli.out.line(Styled("Ctrl-C stops it.\n", "dim"))


class Narrator:
    def __init__(self, cli: Invocation, runtime: "Runtime") -> None:
        self._cli, self._runtime = cli, runtime
        # The runs that were open or among the latest at the last look; the stalest come first.
        self._runs: dict[str, Run] = {}
        self._approvals: set[str] = set()
        self._has_suggested_a_kill = False
        self._began = datetime.now(UTC)

    async def begin(self) -> None:
        """Note how things stand, so that only what changes is told."""
        parked = await self._runtime.runs(status="parked", limit=LATEST)
        self._runs = {run.run: run for run in [*parked, *await self._runtime.runs(limit=LATEST)]}

    async def narrate(self) -> NoReturn:
        while True:
            # The worker itself reports an outage.
            with contextlib.suppress(StoreError):
                approvals = await self._runtime.approvals(limit=LATEST)
                await self.tell_of_runs()
                self._tell_of(approvals)
            await asyncio.sleep(SECONDS_BETWEEN_LOOKS)

    async def tell_of_runs(self) -> None:
        latest = {run.run: run for run in await self._runtime.runs(limit=LATEST)}
        older = [id_ for id_, run in self._runs.items() if not (id_ in latest or run.status.ended)]
        due, resting = older[:RECHECKED_A_LOOK], older[RECHECKED_A_LOOK:MOST_WATCHED]
        seen = {id_: await self._runtime.get_run(id_) for id_ in due} | latest
        changed = [run for id_, run in seen.items() if run != self._runs.get(id_)]
        for run in changed[:RUNS_A_LOOK]:
            self._tell_of_run(run)
        if len(changed) > RUNS_A_LOOK and not self._cli.json:
            self._cli.out.line(clock(), f"and more, which `{self._cli.spell('runs')}` lists")
        self._runs = {id_: self._runs[id_] for id_ in resting} | seen

    def _tell_of_run(self, run: "Run") -> None:
        if self._cli.json:
            self._cli.terminal.json({"event": "run", **fields(run)})
            return
        out, text = self._cli.out, outcome(run).strip()
        out.line(clock(), f"{run.session} ", badge(run.status), Styled(f" {run.run}", "dim"))
        if text and run.code != "approval":
            shown = "\n".join(text[:LONGEST_OUTCOME].split("\n")[:LINES_OF_OUTCOME])
            out.prose(shown if shown == text else f"{shown}...", indent=" " * 9)

    def _tell_of(self, approvals: list["Approval"]) -> None:
        cli, new = self._cli, [each for each in approvals if each.id not in self._approvals]
        self._approvals = {approval.id for approval in approvals}
        if cli.json:
            for approval in new:
                cli.terminal.json({"event": "approval", **fields(approval)})
            return
        for approval in new[:APPROVALS_A_LOOK]:
            cli.out.line()
            earlier = approval.requested_at < self._began
            if earlier:
                cli.out.line("Still waiting, from before this server started:")
            show_approval(cli, cli.out, approval, ", in another terminal in this folder")
            if not (earlier or self._has_suggested_a_kill):
                self._has_suggested_a_kill = True
                cli.out.line("The wait is on disk. To see that, first kill this server, then start")
                cli.out.line("it as you did before. The same approval will be waiting:")
                cli.out.line("  ", Styled(f"kill -9 {os.getpid()}", "cyan"))
            cli.out.line()
        if more := new[APPROVALS_A_LOOK:]:
            others = counted(len(more), "more approval")
            cli.out.line(clock(), f"{others} at least, which `{cli.spell('approvals')}` lists")
