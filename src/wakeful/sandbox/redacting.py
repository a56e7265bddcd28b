"""Takes a credential out of a reply, which may split it between any two chunks."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

MARK = b"[redacted]"
# A shorter piece of base64 would turn up by chance.
_SHORTEST = 8


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {form for secret in secrets for form in _forms(secret)}
        self._forms = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._forms)) or b"(?!)")
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        return self._pattern.sub(MARK, data)

    def feed(self, chunk: bytes) -> bytes:
        """Holds back only an ending that could begin a secret, so that streams keep flowing."""
        data = self.whole(self._held + chunk)
        longest = len(self._forms[0]) if self._forms else 0
        starts = range(max(len(data) - longest, 0), len(data))
        cut = next(
            (at for at in starts if any(form.startswith(data[at:]) for form in self._forms)),
            len(data),
        )
        self._held = data[cut:]
        return data[:cut]

    def rest(self) -> bytes:
        return self._held


def _forms(secret: str) -> Iterator[bytes]:
    in_json = json.dumps(secret)[1:-1]
    for text in (secret, in_json, in_json.replace("/", "\\/"), html.escape(secret)):
        yield text.encode()
    for text in (quote(secret), quote(secret, safe=""), quote_plus(secret), secret.encode().hex()):
        yield text.encode()
    # Inside longer base64 it has three spellings, whose ends depend on its neighbours.
    for shift in range(3):
        padded = bytes(shift) + secret.encode()
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            core = encode(padded)[(0, 2, 3)[shift] : len(padded) * 4 // 3]
            if len(core) >= _SHORTEST:
                yield core
