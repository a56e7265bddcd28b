"""Parses the command line, runs the command, and turns any error into a line and an exit code."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer

from wakeful import errors
from wakeful.cli.commands import (
    deciding,
    looking,
    memory,
    project,
    serving,
    steering,
    talking,
    triggers,
    upkeep,
)
from wakeful.cli.invocation import FAILED, INFRASTRUCTURE, USAGE, Invocation
from wakeful.cli.logs import debugging, showing_logs
from wakeful.cli.terminal import Styled, Terminal

# As a shell reports a process that SIGINT or SIGPIPE ended.
INTERRUPTED, PIPE_CLOSED = 130, 141

Command = Callable[..., Awaitable[int | None]]

_MODULES = (project, serving, talking, steering, looking, deciding, upkeep)
_GROUPS = {"triggers": triggers, "memory": memory}

_Folder = Annotated[
    str | None, typer.Option("-C", metavar="DIR", help="The project; by default this folder.")
]
_Json = Annotated[bool, typer.Option("--json", help="Print JSON, for a program to read.")]


def execute(arguments: Sequence[str], terminal: Terminal) -> int:
    cli = Invocation(terminal)
    try:
        try:
            return _parse_and_run(cli, arguments)
        except BrokenPipeError:
            raise
        except Exception as error:
            return _report(cli, error)
    except BrokenPipeError:
        return PIPE_CLOSED
    except KeyboardInterrupt:
        return INTERRUPTED


def _parse_and_run(cli: Invocation, arguments: Sequence[str]) -> int:
    try:
        with contextlib.redirect_stdout(cli.out.file):
            parsed = _build(cli)(list(arguments) or ["--help"], "wakeful", standalone_mode=False)
    except typer.TyperException as error:
        # Parsing may have stopped before it reached the flag.
        cli.json = "--json" in takewhile(lambda word: word != "--", arguments)
        path = getattr(getattr(error, "ctx", None), "command_path", "wakeful")
        message = f"{error.format_message()}\nSee `{path} --help`."
        raise errors.InvalidInput(message, code="usage") from None
    if isinstance(parsed, int):
        return parsed
    import asyncio

    with showing_logs(cli.err):
        return asyncio.run(parsed()) or 0


def _report(cli: Invocation, error: Exception) -> int:
    match error:
        case errors.WakefulError():
            code, message = error.code, str(error)
        case OSError():
            code, message = "system", str(error)
        case _ if debugging():
            raise error
        case _:
            code, message = "internal", f"{error!r}; WAKEFUL_DEBUG=1 shows where"
    if not cli.json:
        with contextlib.suppress(OSError):
            cli.err.line(Styled("error: ", "bold red"), message)
    else:
        with contextlib.suppress(OSError):
            cli.terminal.json({"error": {"code": code, "message": message}})
    if isinstance(error, errors.InvalidInput | errors.NotFound | errors.ProjectError):
        return USAGE
    return FAILED if isinstance(error, errors.Conflict) else INFRASTRUCTURE


def _build(cli: Invocation) -> typer.Typer:
    def shared(project_folder: _Folder = None, json: _Json = False) -> None:
        cli.json |= json
        if project_folder is not None:
            cli.folder = Path(project_folder).expanduser()

    def root(
        context: typer.Context,
        project_folder: _Folder = None,
        json: _Json = False,
        version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    ) -> None:
        """Run fleets of LLM agents that live for months. Begin with `wakeful init`."""
        shared(project_folder, json)
        if version:
            from importlib import metadata

            number = metadata.version("wakeful")
            cli.answer({"version": number}, f"wakeful {number}")
            raise typer.Exit
        if context.invoked_subcommand is None:
            context.fail("Missing command.")

    def add(to: typer.Typer, commands: Sequence[Command]) -> None:
        for command in commands:
            to.command(command.__name__.rstrip("_"))(_deferred(command, cli, shared))

    # Typer's Rich help alone takes longer to load than `--help` may take in all.
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(root)
    for module in _MODULES:
        add(app, module.COMMANDS)
    for name, module in _GROUPS.items():
        group = typer.Typer(callback=shared, help=module.__doc__, rich_markup_mode=None)
        add(group, module.COMMANDS)
        app.add_typer(group, name=name)
    return app


def _deferred(command: Command, cli: Invocation, shared: Callable[..., None]) -> Callable[..., Any]:
    """A command as Typer sees it: with the shared options, and returned to be run, not run."""

    def parsed(project_folder: str | None, json: bool, **arguments: object) -> Command:
        shared(project_folder, json)
        return partial(command, cli, **arguments)

    _, *own = inspect.signature(command).parameters.values()
    every = [*own, *inspect.signature(shared).parameters.values()]
    parsed.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
    parsed.__annotations__ = {parameter.name: parameter.annotation for parameter in every}
    parsed.__doc__ = command.__doc__
    return parsed
