"""Gives an entry's variables their values for one start, and keeps those values out of the log."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wakeful.ledger import content
from wakeful.policy.credentials import Credential
from wakeful.policy.vault import Vault
from wakeful.tools.mcp.spec import FILE, VARIABLE, Entry, Options, Unreachable

_SECRET_NAME = re.compile(r"(?i)token|key|secret|pass|auth|credential|cookie|dsn|(^|_)pat($|_)")
_URL_WITH_PASSWORD = re.compile(r"://[^/\s]*:[^/\s]*@")


class Variables:
    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._values: dict[str, str] = {}
        self._secrets = Vault(Path())

    async def fill(self, entry: Entry, options: Options) -> Entry:
        given = {
            variable: (await self._vault.resolve(name)).reveal()
            for variable, name in options.credentials.items()
        }
        secret: set[str] = set()

        def expand(text: str, key: str = "", *, sent: bool = False) -> str:
            def value(found: re.Match[str]) -> str:
                name, default = found[1], found[2]
                if name in given:
                    return given[name]
                if not (known := os.environ.get(name)):
                    if default is None and known is None:
                        raise Unreachable(f"{FILE} uses ${{{name}}}, which is not set")
                    return default or ""
                self._values[name] = known
                if sent or _SECRET_NAME.search(f"{name}_{key}") or _URL_WITH_PASSWORD.search(known):
                    secret.add(name)
                return known

            return VARIABLE.sub(value, text)

        filled = {
            "command": expand(entry.command or ""),
            "args": tuple(map(expand, entry.args)),
            "env": given | {key: expand(text, key) for key, text in entry.env.items()},
            "url": expand(entry.url or ""),
            "headers": {key: expand(text, sent=True) for key, text in entry.headers.items()},
        }
        if not filled[key := "url" if entry.url else "command"]:
            raise Unreachable(f'its "{key}" in {FILE} is empty once the variables are filled in')
        self._secrets.adopt({name: Credential(env=name) for name in secret})
        for name, written in _secrets_written_in(entry):
            self._secrets.learn(name, written)
        return entry.model_copy(update=filled)

    def without_secrets(self, value: Any) -> Any:
        """For what a server answers. A value such as a path stays, or the answer is of no use."""
        encoded = self._vault.redact_content(content.encode(value))
        return content.decode(self._secrets.redact_content(encoded))

    def without_values(self, text: str) -> str:
        """For a failure, which may quote the command line or the address."""
        text = self._secrets.redact(self._vault.redact(text))
        for name, value in sorted(self._values.items(), key=lambda each: -len(each[1])):
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", f"${{{name}}}", text)
        return text


def _secrets_written_in(entry: Entry) -> Iterator[tuple[str, str]]:
    """Those that are in the file itself, each with its key, or with the key's place."""
    # A header's value may begin with a scheme, as in `Bearer TOKEN`.
    headers = ((key, text.rpartition(" ")[2]) for key, text in entry.headers.items())
    args = (("args", text) for text in entry.args)
    for key, text in (*entry.env.items(), *headers, *args, ("url", entry.url or "")):
        is_secret = _SECRET_NAME.search(key) or _URL_WITH_PASSWORD.search(text)
        if is_secret and not VARIABLE.search(text):
            yield key, text
