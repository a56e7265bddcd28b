"""List, preview and fire triggers."""

from typing import Annotated

from typer import Argument, Option

from wakeful.cli import options
from wakeful.cli.invocation import Invocation
from wakeful.cli.terminal import iso
from wakeful.cli.wording import badge, relative

Trigger = Annotated[str, Argument(metavar="TRIGGER", help="AGENT:NAME.")]


async def list_(cli: Invocation, agent: options.OneAgent = None) -> None:
    """List the triggers, and when each fires next."""
    async with cli.applied() as runtime:
        found = await runtime.triggers.list(agent)
    rows = [
        (t.trigger, badge(t.status), relative(t.next), badge(t.last_status or "-"), t.schedule)
        for t in found
    ]
    empty = 'No triggers. Add them under "triggers" in an agent\'s file, then apply the folder.'
    cli.listing(found, "TRIGGER STATUS NEXT LAST SCHEDULE", rows, empty=empty)


async def next_(
    cli: Invocation,
    trigger: Trigger,
    after: Annotated[
        str | None, Option("--after", metavar="TIME", help="Start here, and not now.")
    ] = None,
    count: Annotated[int, Option("--count", metavar="N", help="How many to show.")] = 5,
) -> None:
    """Show a trigger's coming times, in UTC."""
    async with cli.applied() as runtime:
        times = await runtime.triggers.next(trigger, after=after, count=count)
    cli.answer(times, "\n".join(map(iso, times)) or f"{trigger} has no time left to fire at.")


async def fire(cli: Invocation, trigger: Trigger, user: options.User = None) -> None:
    """Fire a trigger now, as its clock would."""
    async with cli.applied() as runtime:
        fired = await runtime.triggers.fire(trigger, user=user)
        detail = fired.reason or f"{fired.run} in {fired.session}"
        cli.answer(fired, f"{fired.trigger} ", badge(fired.outcome), f": {detail}")
        if fired.outcome != "skipped":
            await cli.hint_if_no_worker(runtime)


COMMANDS = (list_, next_, fire)
