"""Shows the `wakeful` logger to a person."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator

from wakeful.cli.terminal import Screen, Styled

log = logging.getLogger("wakeful")


def debugging() -> bool:
    return os.environ.get("WAKEFUL_DEBUG", "") not in ("", "0")


def clock() -> Styled:
    return Styled(time.strftime("%H:%M:%S "), "dim")


class _Handler(logging.Handler):
    def __init__(self, screen: Screen) -> None:
        super().__init__()
        self._screen = screen

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record) if debugging() else record.getMessage()
        if record.exc_info and not debugging():
            text += f": {record.exc_info[1]!r}"
        style = {logging.WARNING: "yellow", logging.ERROR: "red"}.get(record.levelno, "")
        # A lost log line must not fail the commit or the worker that wrote it.
        with contextlib.suppress(OSError):
            self._screen.line(clock(), Styled(text, style))


@contextlib.contextmanager
def showing_logs(screen: Screen) -> Iterator[None]:
    """Errors only, since a command reports its own run's alerts. `hear_everything` adds more."""
    handler, level = _Handler(screen), log.level
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if debugging() else logging.ERROR)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def hear_everything() -> None:
    log.setLevel(min(log.level, logging.INFO))
