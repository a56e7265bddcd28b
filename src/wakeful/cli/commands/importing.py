"""`memory import`."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wakeful.cli import options
from wakeful.cli.invocation import Invocation


async def import_(
    cli: Invocation,
    file: Annotated[str, Argument(metavar="FILE", help="JSON Lines or CSV of facts, or Markdown.")],
    scope: Annotated[
        str | None,
        Option("--scope", metavar="SCOPE", help="Where they go, unless each names its own."),
    ] = None,
    format: Annotated[
        str | None,
        Option("--format", metavar="FORMAT", help="jsonl, csv or markdown; by default by name."),
    ] = None,
    user: options.User = None,
) -> None:
    """Add the facts in a file, in order. If any is faulty, none is added."""
    async with cli.applied() as runtime:
        with _bars(cli) as progress:
            done = await runtime.import_facts(
                Path(file).expanduser(), scope=scope, format=format, user=user, progress=progress
            )
    known = f"; {done.known:,} {'was' if done.known == 1 else 'were'} known" if done.known else ""
    cli.answer(done, f"Added {done.added:,} fact{'s' * (done.added != 1)}{known}.")


@contextlib.contextmanager
def _bars(cli: Invocation) -> Iterator[Callable[[str, int, int], None] | None]:
    if cli.json or not cli.err.is_terminal:
        yield None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TaskID

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bars, stages = Progress(*columns, console=Console(file=cli.err.file)), dict[str, TaskID]()

    def show(stage: str, done: int, total: int) -> None:
        if stage not in stages:
            bars.start()
            stages[stage] = bars.add_task(stage.capitalize(), total=total)
        bars.update(stages[stage], completed=done)
        # So that a line from the log starts below the bar, and not inside it.
        if done == total:
            bars.stop()
            bars.remove_task(stages[stage])

    try:
        yield show
    finally:
        if bars.tasks:
            bars.stop()
