"""The `command` gate: the operator's command, in a scratch folder with the run's artifacts."""

import asyncio
import contextlib
import os
import signal
import tempfile
from collections.abc import Mapping
from pathlib import Path

from wakeful.durations import SECOND, format_duration

# The end of its output goes back to the model.
SHOWN_BYTES = 2000
PASSED_ON = ("PATH", "LANG", "SYSTEMROOT")


async def faults(command: str, timeout: int, files: Mapping[str, str], project: Path) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="wakeful-gate-") as folder:
        try:
            await asyncio.to_thread(_lay_out, Path(folder), files)
        except OSError as error:
            return [f"the artifacts cannot be laid out as files ({error.strerror})"]
        environment = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
        process = await asyncio.create_subprocess_shell(
            command,
            asyncio.subprocess.DEVNULL,
            asyncio.subprocess.PIPE,
            asyncio.subprocess.STDOUT,
            cwd=folder,
            env=environment | {"HOME": folder, "WAKEFUL_PROJECT": str(project)},
            start_new_session=True,
        )
        tail = b""
        try:
            async with asyncio.timeout(timeout / SECOND):
                while process.stdout and (chunk := await process.stdout.read(65536)):
                    tail = (tail + chunk)[-SHOWN_BYTES:]
                if not await process.wait():
                    return []
            ending = f"exited with {process.returncode}"
        except TimeoutError:
            ending = f"did not end within {format_duration(timeout)}"
        finally:
            await _end(process)
    return [f"`{command}` {ending}:\n{tail.decode(errors='replace').strip()}"]


def _lay_out(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode(errors="replace"))


async def _end(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()
    await process.wait()
