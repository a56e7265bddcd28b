"""Finding a server's program, and seeing its process start and end."""

import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

HOST = "127.0.0.1"
TOOLS = Path(__file__).resolve().parents[2] / ".tools"
PATIENCE_SECONDS = 60


class NotInstalled(Exception):
    """A server cannot run on this machine; the message says what to install."""


def find_program(name: str, *folders: Path | None) -> Path:
    """The first `name` in `folders`, where None stands for PATH, with links followed."""
    for folder in folders:
        if found := shutil.which(name, path=folder):
            return Path(found).resolve()
    raise NotInstalled(f"{name} is not installed; `make servers` installs it")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def wait_until_ready(process: subprocess.Popen, ready: Callable[[], bool], log: Path) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not ready():
        if process.poll() is not None or time.monotonic() > deadline:
            said = log.read_text(errors="replace")[-2000:]
            raise RuntimeError(f"{process.args[0]} did not start:\n{said}")
        time.sleep(0.01)


def end(process: subprocess.Popen, signal: int) -> None:
    """Send `signal` and wait for the exit; a process that ignores it is killed."""
    process.send_signal(signal)
    try:
        process.wait(PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
