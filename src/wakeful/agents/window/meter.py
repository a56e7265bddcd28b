"""Lays out a request, counts it by section, and finds where to cut it when it is too full."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from wakeful.agents.window.events import Cut
from wakeful.agents.window.items import FRAME, Item, said
from wakeful.agents.window.spec import ContextSpec, Section
from wakeful.agents.window.transcript import Exchange, History
from wakeful.models.messages import Message, Reply, ToolResult
from wakeful.tokens import estimate

MOST_RUNS_IN_VIEW = 200
MOST_CARRIED = 10
# Of the window, what a compaction leaves of the latest messages.
KEPT = 0.25

FROM_MEMORY = "[From your memory. Nobody has just said this.]"
WITHDRAWN = "You may no longer read the scope that this came from."


@dataclass
class Plan:
    cut: Cut
    dropped: list[Item]


class Layout:
    """What one run may see: no earlier run that drew on a scope which it may not read."""

    def __init__(
        self,
        history: History,
        cleared: Collection[str],
        fixed: Mapping[Section, int],
        spec: ContextSpec,
        ratio: float,
        end: int,
    ) -> None:
        self._end = end
        self._spec, self._fixed, self.ratio = spec, fixed, ratio
        self._cleared, self._told = set(cleared), set[str]()
        self._exchanges, self.latest = history.exchanges, history.exchanges[-1]
        allowed = self._cleared.issuperset(history.scopes)
        self.preface = history.preface if allowed else []
        self.scopes = set(history.scopes if allowed else ())
        self._parts: list[list[Item]] = []
        for each in history.exchanges:
            whole = each.asked and not each.erased and each.scopes <= self._cleared
            shown = whole or each is self.latest
            self._parts.append(self._lay_out(each) if shown else [])
            self.scopes |= each.scopes & self._cleared if shown else set()
        self.counted = Counter(fixed) + _count(self.items)

    @property
    def items(self) -> Iterator[Item]:
        yield from self.preface
        for part in self._parts:
            yield from part

    @property
    def messages(self) -> list[Message]:
        return [item.message for item in self.items if item.message is not None]

    @property
    def tokens(self) -> int:
        """Corrected by what the provider counted for the last request."""
        return round(self.counted.total() * self.ratio)

    @property
    def crowded(self) -> bool:
        spec = self._spec
        if len(self._parts) > MOST_RUNS_IN_VIEW or self.tokens > spec.max_tokens * spec.compact_at:
            return True
        added = self.counted - Counter(self._fixed)
        return any(count > spec.budget(section) for section, count in added.items())

    def _lay_out(self, exchange: Exchange) -> list[Item]:
        items = [*exchange.opening, *exchange.items, *exchange.ending]
        if not exchange.scopes and all(item.message is not None for item in items):
            return items
        return [shown for item in items for shown in self._as_shown(item)]

    def _as_shown(self, item: Item) -> Iterator[Item]:
        if not self._cleared.issuperset(item.scopes):
            if isinstance(result := item.message, ToolResult):
                refusal = ToolResult(result.call, result.tool, WITHDRAWN, failed=True)
                yield Item(item.seq, item.section, refusal, estimate(WITHDRAWN))
        elif item.message is not None:
            yield item
        elif lines := [line for id_, line in item.lines if id_ not in self._told]:
            self._told.update(id_ for id_, _ in item.lines)
            facts = [line for line in lines if line.startswith("- ")]
            if blocks := [line for line in lines if not line.startswith("- ")]:
                yield said("\n".join([FROM_MEMORY, *blocks]), item.seq, "blocks", item.source)
            if facts:
                yield said("\n".join([FROM_MEMORY, *facts]), item.seq, "memory", item.source)

    def plan(self, squeeze: bool = False, *, reset: bool = False) -> Plan | None:
        """What to take out of view; None if nothing can or need go. `squeeze` halves it."""
        spec, current = self._spec, self._parts[-1]
        room = spec.max_tokens * KEPT / self.ratio
        if squeeze:
            room = min(room, _count(self.items).total() / 2)
        kept, keep = _count(current), 1
        if self._fits(kept, room) and len(self._parts) > 1:
            while not reset and keep < min(len(self._parts) - 1, MOST_RUNS_IN_VIEW // 2):
                if not self._fits(kept := kept + _count(self._parts[-keep - 1]), room):
                    break
                keep += 1
            if not reset or len(self._replies()) < 2:
                return self._plan(keep, [item for part in self._parts[:-keep] for item in part])
        return self._cut_into_the_run(0 if reset else room, squeeze)

    def _fits(self, counted: Counter[Section], room: float) -> bool:
        within = all(2 * count <= self._spec.budget(each) for each, count in counted.items())
        return within and counted.total() <= room

    def _replies(self) -> list[int]:
        return [i for i, item in enumerate(self._parts[-1]) if isinstance(item.message, Reply)]

    def _cut_into_the_run(self, room: float, squeeze: bool) -> Plan | None:
        current, replies = self._parts[-1], self._replies()
        earlier = [item for part in self._parts[:-1] for item in part]
        # The last turn stays while it can: the model has yet to see its results.
        first = len(replies) - 1
        while first > 1 and self._fits(_count(current[replies[first - 1] :]), room):
            first -= 1
        if first > 0:
            return self._plan(1, earlier, replies[first])
        if len(self._parts) > 1:
            return self._plan(1, earlier)
        if replies and (squeeze or self.tokens > self._spec.max_tokens):
            return self._plan(1, earlier, len(current))
        return None

    def _plan(self, keep: int, dropped: list[Item], index: int | None = None) -> Plan:
        scopes, current = tuple(sorted(self.scopes)), self._parts[-1]
        if index is None:
            return Plan(Cut(keep, scopes=scopes), dropped)
        carried = [item.seq for item in current[:index] if item.lasting][-MOST_CARRIED:]
        if index < len(current):
            start, calls = current[index].seq, current[index].ordinal
        else:
            start, calls = self._end, self.latest.model_calls
            unseen = (*current[self._replies()[-1] :], *self.latest.waiting)
            carried += [item.seq for item in unseen if item.source == item.seq < start]
        cut = Cut(1, start, calls, tuple(sorted(set(carried))), scopes)
        return Plan(cut, [*dropped, *current[:index]])


def _count(items: Iterable[Item]) -> Counter[Section]:
    counted: Counter[Section] = Counter()
    for item in items:
        counted[item.section] += item.tokens + FRAME
    return counted
