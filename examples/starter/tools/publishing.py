"""The one action that changes the world, and so must not happen twice."""

import os
from pathlib import Path

from wakeful import Done, ToolContext, tool

FILE = "RELEASE_NOTES.md"


def was_published(call: ToolContext, notes: str) -> Done | bool:
    """After a crash in the middle of `publish`, Wakeful asks this before it tries again."""
    file = call.folder / FILE
    return Done(str(file)) if notes.encode() in contents(file) else False


@tool(effect="once", unique=["repository", "commit"], reconcile=was_published)
def publish(call: ToolContext, repository: str, commit: str, notes: str) -> str:
    """Put the notes up to a commit at the top of RELEASE_NOTES.md, and return the file's path."""
    file = call.folder / FILE
    earlier, partial = contents(file), file.with_suffix(".partial")
    with partial.open("wb") as out:
        out.write(notes.encode() + (b"\n" + earlier if earlier else b""))
        out.flush()
        os.fsync(out.fileno())
    partial.replace(file)  # A crash leaves the old file or the new one, never half of either.
    return str(file)


def contents(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""
