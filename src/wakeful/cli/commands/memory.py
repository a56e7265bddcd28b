"""Add and search facts."""

from typing import Annotated

from typer import Argument, Option

from wakeful.cli import options
from wakeful.cli.invocation import Invocation
from wakeful.cli.reading import text_of
from wakeful.cli.terminal import Styled
from wakeful.cli.wording import relative

Scope = Annotated[
    str,
    Option(
        "--scope",
        metavar="SCOPE",
        help="fleet, agent/NAME, user/NAME, team/NAME or session/AGENT/KEY.",
    ),
]


async def add(
    cli: Invocation,
    text: Annotated[str, Argument(metavar="TEXT", help="The fact; - reads standard input.")],
    scope: Scope,
    key: Annotated[
        str | None, Option("--key", metavar="KEY", help="Supersede the fact with this key.")
    ] = None,
    user: options.User = None,
) -> None:
    """Add a fact to a scope."""
    text = text_of(text)
    async with cli.applied() as runtime:
        fact = await runtime.memory.add(text, scope=scope, key=key, user=user)
    cli.answer(fact, f"Added {fact.id} to {fact.scope}.")


async def search(
    cli: Invocation,
    scope: Scope,
    query: Annotated[
        str,
        Argument(metavar="QUERY", help="With none, the latest facts.", show_default=False),
    ] = "",
    limit: options.Limit = 10,
) -> None:
    """Search a scope, best match first."""
    async with cli.runtime() as runtime:
        facts = await runtime.memory.search(query, scope=scope, limit=limit)
    if cli.json or not facts:
        cli.answer(facts, f"No fact in {scope} matches." if query else f"No facts in {scope}.")
        return
    for fact in facts:
        key = f", key {fact.key}" if fact.key else ""
        cli.out.line(fact.id, Styled(f"{key}, by {fact.author}, {relative(fact.at)}", "dim"))
        cli.out.prose(fact.text, indent="  ")


COMMANDS = (add, search)
