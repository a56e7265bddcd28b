"""What a model is told from memory when a run starts: its blocks, and the facts that bear on it."""

import itertools
from collections.abc import Mapping
from typing import Any

from wakeful.engine.actions import Authority, Call, External, Outcome
from wakeful.engine.events import Delivery
from wakeful.ledger import content
from wakeful.ledger.store import Ledger
from wakeful.memory import access
from wakeful.memory.reading import Found, Reader, View
from wakeful.memory.search import Search
from wakeful.memory.spec import Block, MemorySpec
from wakeful.memory.tools import BLOCK_KEY, recalled
from wakeful.tokens import clip, estimate

BRIEFING = "(briefing)"

# How many of each sort are considered.
CANDIDATES = 30


class Briefing(External):
    """Its result is a list of lines, each with an id by which a repeat of it is known."""

    name = BRIEFING
    authority = Authority.NOBODY
    retries = 2

    def __init__(self, ledger: Ledger, search: Search, spec: MemorySpec) -> None:
        self._ledger, self._search, self._spec = ledger, search, spec

    @staticmethod
    def is_needed(spec: MemorySpec) -> bool:
        return bool(spec.auto_load) or any(block.stored_in for block in spec.blocks.values())

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {}

    async def execute(self, call: Call) -> Outcome:
        reader, lines, shown = access.reader_of(call), list[tuple[str, str]](), list[Found]()
        for name, block in self._spec.blocks.items():
            if block.stored_in:
                found = await self._versions(call, reader, name, block)
                lines += _block_lines(name, block, found)
                shown += found
        if self._spec.auto_load is not None:
            found = await self._relevant(call, reader, self._spec.auto_load.max_tokens)
            lines += [(f"{each.fact.id} {each.fact.status}", _line(each)) for each in found]
            shown += found
        return recalled(lines, shown, [])

    async def _versions(self, call: Call, reader: Reader, name: str, block: Block) -> list[Found]:
        scope = access.resolve(block.stored_in or "", call.agent, call.input.user)
        names = [access.stream_name(scope, call.session)] if scope else []
        return await View(self._ledger, names, reader).get(BLOCK_KEY + name)

    async def _relevant(self, call: Call, reader: Reader, budget: int) -> list[Found]:
        """Matches for the message, standing procedures and preferences, and recent episodes."""
        view, place = View(self._ledger, None, reader), (call.stream, call.input.run)
        message = (await self._ledger.events_at([place]))[place].read(Delivery).message
        query = message if isinstance(message, str) else content.encode(message).decode()
        sorts = [await self._search.find(view, query, CANDIDATES)]
        for kind in ("procedural", "preference", "episodic"):
            sorts.append(await self._search.find(view, "", CANDIDATES, kind=kind))
        chosen: dict[str, Found] = {}
        for each in filter(None, itertools.chain(*itertools.zip_longest(*sorts))):
            if each.fact.id in chosen or (each.fact.key or "").startswith(BLOCK_KEY):
                continue
            sides = [side for side in await view.with_rivals([each]) if side.fact.id not in chosen]
            if (cost := sum(estimate(_line(side)) + 1 for side in sides)) <= budget:
                budget -= cost
                chosen |= {side.fact.id: side for side in sides}
        return list(chosen.values())


def _block_lines(name: str, block: Block, found: list[Found]) -> list[tuple[str, str]]:
    label = f'Your block "{name}"' + (" (edit_block changes it)" if block.writable else "")
    if not found:
        return [(f"{BLOCK_KEY}{name}", f"{label}: {block.text or '(empty)'}")]
    return [
        (each.fact.id, f"{label}{_marks(each)}: {clip(each.fact.text, block.max_tokens)}")
        for each in found
    ]


def _line(found: Found) -> str:
    fact = found.fact
    key = f", key {fact.key}" if fact.key else ""
    return f"- ({fact.id}, {fact.scope}{key}, {fact.at:%Y-%m-%d}){_marks(found)} {fact.text}"


def _marks(found: Found) -> str:
    return " [disputed]" * bool(found.fact.disputed_with) + " [untrusted]" * found.fact.tainted


def fixed_blocks(spec: MemorySpec) -> str:
    """The blocks that never change, which stand with the instructions."""
    fixed = ((name, block.text) for name, block in spec.blocks.items() if not block.stored_in)
    return "".join(f"\n\n## {name}\n{text.strip()}" for name, text in fixed)
