"""Splits text into words the same way for both databases, so that no query is ever syntax."""

import re
import unicodedata
from collections.abc import Iterator

# Chinese, Japanese, Korean, Thai, Lao, Burmese and Khmer: no spaces mark where words end.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+)"
)
_ACCENTS = re.compile("[\u0300-\u036f]")
_ASCII_WORD = re.compile("[a-z0-9]+")
LONGEST_WORD = 64


def words(text: str) -> list[str]:
    if text.isascii():
        return [word[:LONGEST_WORD] for word in _ASCII_WORD.findall(text.lower())]
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
    plain = unicodedata.normalize("NFC", plain).lower()
    spaced = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in plain)
    return [_portable(word[:LONGEST_WORD]) for run in spaced.split() for word in _split(run)]


def _split(run: str) -> Iterator[str]:
    for index, part in enumerate(_UNSPACED.split(run)):
        if index % 2:
            yield from part
            yield from (part[at : at + 2] for at in range(len(part) - 1))
        elif part:
            yield part


def _portable(word: str) -> str:
    """What counts as a letter in PostgreSQL depends on its locale, so only ASCII is sent."""
    return word if word.isascii() else f"u{word.encode().hex()}0"
