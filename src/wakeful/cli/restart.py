"""Replaces this process with a new one that runs the same command."""

import os
import signal
import sys
from dataclasses import dataclass
from typing import ClassVar, NoReturn


@dataclass(frozen=True)
class Restart:
    # The descriptor that standard output was moved to.
    out: int
    # As it was before `.env`, which a restart reads again.
    environment: dict[str, str]

    # None where the command is being run inside another program.
    current: ClassVar["Restart | None"] = None

    def now(self) -> NoReturn:
        """Any thread may call it."""
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)  # It would outlive its handler.
        os.dup2(self.out, 1)
        # The fleet may have been resumed since this process started.
        arguments = [argument for argument in sys.orig_argv[1:] if argument != "--paused"]
        os.execve(sys.executable, [sys.executable, *arguments], self.environment)
