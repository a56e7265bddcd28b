"""The size of a regular expression, which bounds the work of compiling it and of matching."""

import re

_PIECE = re.compile(
    r"\\[pPxuUN]\{[^{}]*\}|\\.|\{(?P<counts>[\d\s,]{1,40})\}|\[\^?\]?(?:\\.|[^\]\\])*\]?|.",
    re.DOTALL,
)
_UNICODE_CLASS = re.compile(r"\\[wWdDpP]")
_IGNORES_CASE = re.compile(r"\(\?[a-zA-Z]*i")

STEPS_PER_STATE, STEPS_PER_UNICODE_STATE, STEPS_PER_CASE_FOLDING = 10, 5000, 30_000
# The engine gives up on a pattern whose program passes 10 MB, which takes about so long.
MAX_STEPS_FOR_STATES = 1_500_000


def compile_steps(pattern: str) -> int:
    """What it costs at worst to compile a pattern with the engine that CEL uses."""
    each = STEPS_PER_UNICODE_STATE if _UNICODE_CLASS.search(pattern) else STEPS_PER_STATE
    steps = min(expanded_size(pattern) * each, MAX_STEPS_FOR_STATES)
    if _IGNORES_CASE.search(pattern):
        steps += STEPS_PER_CASE_FOLDING * len(re.findall(r"\[|\\[pP]", pattern))
    return steps


def expanded_size(pattern: str) -> int:
    """About how many states it has once each counted repeat, such as `x{20}`, is written out."""
    groups, last = [0], 0
    for piece in _PIECE.finditer(pattern):
        if piece["counts"]:
            times = max([1, *map(int, re.findall(r"\d+", piece["counts"]))])
            groups[-1] += last * (times - 1)
            last *= times
        elif piece[0] == "(":
            groups.append(0)
        elif piece[0] == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        else:
            groups[-1] += 1
            # A verbose pattern may have a space between a group and its count.
            last = max(last, 1) if piece[0].isspace() else 1
    return sum(groups)
