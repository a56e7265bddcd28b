"""Writes a new project from the files in `template/`."""

import json
import os
import re
from pathlib import Path

from wakeful.errors import InvalidInput

AGENT = "assistant"

# The agent comes last: a folder that has one counts as a finished project.
_TEMPLATES = {
    "wakeful.yaml": "settings.txt",
    "tools/words.py": "tools.txt",
    "replies.yaml": "replies.txt",
    ".gitignore": "gitignore.txt",
    f"agents/{AGENT}.md": "agent.txt",
}


def write_project(folder: Path) -> tuple[list[str], list[str]]:
    """Return the files that were created, and those that were there already and are kept."""
    for place in (folder, folder / "agents", folder / "tools"):
        if place.exists() and not place.is_dir():
            raise InvalidInput(f"{place} is a file, where a folder is needed")
    kept = [name for name in _TEMPLATES if _is_taken(folder, name)]
    if any(path.suffix.lower() == ".md" for path in folder.glob("agents/*")):
        return [], kept
    fleet = re.sub(r"[^\w.-]+", "-", folder.resolve().name).strip(".-")[:64] or "fleet"
    created = [name for name in _TEMPLATES if name not in kept]
    for name in created:
        text = (Path(__file__).parent / "template" / _TEMPLATES[name]).read_text("utf-8")
        _create(folder / name, text.replace("$FLEET", json.dumps(fleet, ensure_ascii=False)))
    return created, kept


def _create(path: Path, text: str) -> None:
    """The whole file or none, since a second `init` keeps whatever is there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("x", encoding="utf-8")
    try:
        with file:
            file.write(text)
    except OSError as error:
        path.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None


def _is_taken(folder: Path, name: str) -> bool:
    # A project may have one settings file only, however it is spelled.
    spellings = (name, "wakeful.yml") if name == "wakeful.yaml" else ()
    respelled = any(path.name.lower() in spellings for path in folder.glob("*"))
    return respelled or os.path.lexists(folder / name)
