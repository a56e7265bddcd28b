"""Checking and mending the database."""

from typing import TYPE_CHECKING

from wakeful.cli.invocation import FAILED, Invocation
from wakeful.cli.terminal import Styled, fields
from wakeful.cli.wording import counted

if TYPE_CHECKING:
    from wakeful.ledger.audit import Audit


async def verify(cli: Invocation) -> int:
    """Check every hash and table against the log."""
    async with cli.runtime() as runtime:
        return _report(cli, "Checked", await runtime.verify())


async def rebuild(cli: Invocation) -> int:
    """Make the tables again from the log."""
    async with cli.runtime() as runtime:
        return _report(cli, "Rebuilt from", await runtime.rebuild())


def _report(cli: Invocation, verb: str, audit: "Audit") -> int:
    if not cli.json:
        for fault in audit.faults:
            cli.out.line(Styled(f"{fault.stream}: ", "red"), fault.message)
    faults = counted(len(audit.faults), "fault") if audit.faults else "no faults"
    extent = f"{counted(audit.events, 'event')} in {counted(audit.streams, 'stream')}"
    cli.answer({"ok": audit.ok, **fields(audit)}, f"{verb} {extent}: {faults}.")
    return 0 if audit.ok else FAILED


COMMANDS = (verify, rebuild)
