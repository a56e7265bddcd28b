"""Token counts without a tokenizer. They err on the high side for prose in any script."""

BYTES_PER_TOKEN = 4


def estimate(text: str) -> int:
    if text.isascii():
        return -(-len(text) // BYTES_PER_TOKEN)
    plain = len(text.encode("ascii", "ignore"))
    return -(-plain // BYTES_PER_TOKEN) + len(text) - plain


def clip(text: str, tokens: int) -> str:
    """The text, or as much of its start as fits, marked as cut."""
    if estimate(text) <= tokens:
        return text
    kept = text[: tokens * BYTES_PER_TOKEN]
    while kept and (cost := estimate(kept) + 1) > tokens:
        kept = kept[: len(kept) * tokens // cost - 1] if tokens > 1 else ""
    return f"{kept}..."
