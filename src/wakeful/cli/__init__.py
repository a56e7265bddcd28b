"""The `wakeful` command. Whatever is slow to import loads only once a command runs."""

import os
import sys
from typing import NoReturn, TextIO

from wakeful.cli.app import execute
from wakeful.cli.invocation import StartAfresh
from wakeful.cli.terminal import Terminal

__all__ = ["main"]


def main() -> int:
    environment = dict(os.environ)  # As it was before `.env`, which a restart reads again.
    out = _reserve_stdout()
    try:
        return execute(sys.argv[1:], Terminal(out, sys.stderr))
    except StartAfresh:
        _replace_process(out, environment)
    finally:
        # What a closed pipe refused would otherwise be written again, noisily, at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())


def _reserve_stdout() -> TextIO:
    """Keep standard output for results. What tools and their children print goes to stderr."""
    out = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    return out


def _replace_process(out: TextIO, environment: dict[str, str]) -> NoReturn:
    os.dup2(out.fileno(), 1)
    # The fleet may have been resumed since this process started.
    arguments = [argument for argument in sys.orig_argv[1:] if argument != "--paused"]
    os.execve(sys.executable, [sys.executable, *arguments], environment)
