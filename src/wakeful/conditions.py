"""CEL conditions, and text with CEL between `{{ }}`."""

import functools
import json
import re
from collections.abc import Mapping
from typing import Any

from wakeful.errors import InvalidInput
from wakeful.names import unknown

# The parser recurses, so an expression is bounded before it gets there.
LONGEST_EXPRESSION = 2000
DEEPEST_EXPRESSION = 32

_HOLE = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_BOUND_BY_MACRO = re.compile(r"\.(?:all|exists|exists_one|map|filter)\(\s*(\w+)\s*,")
_TYPE_NAMES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "uint"}


class ConditionError(InvalidInput):
    code = "condition"


@functools.lru_cache(maxsize=4096)
def _compile(expression: str) -> Any:
    import cel

    depth = deepest = 0
    for character in expression[:LONGEST_EXPRESSION]:
        depth += (character in "([{") - (character in ")]}")
        deepest = max(deepest, depth)
    if len(expression) > LONGEST_EXPRESSION or deepest > DEEPEST_EXPRESSION:
        raise ConditionError(
            f"a CEL expression may have {LONGEST_EXPRESSION} characters and "
            f"{DEEPEST_EXPRESSION} levels of brackets at most"
        )
    try:
        return cel.compile(expression)
    except ValueError as error:
        cause = str(error).partition("ERROR: <input>:")[2].partition("\n")[0]
        raise ConditionError(f'"{expression}" is not valid CEL: {cause or error}') from None


def check_expression(expression: str, variables: tuple[str, ...]) -> str:
    """Refuse an expression that does not parse, or that names anything but `variables`."""
    known = {*variables, *_BOUND_BY_MACRO.findall(expression), *_TYPE_NAMES}
    for name in _compile(expression.strip()).variables():
        if name not in known and name.isidentifier():
            raise ConditionError(unknown("variable", name, variables))
    return expression


def check_template(template: str, variables: tuple[str, ...]) -> str:
    for expression in _HOLE.findall(template):
        check_expression(expression, variables)
    if "{{" in _HOLE.sub("", template):
        raise ConditionError('a "{{" is never closed with "}}"')
    return template


def evaluate(expression: str, values: Mapping[str, object]) -> Any:
    program = _compile(expression := expression.strip())
    try:
        return program.execute(dict(values))
    except KeyError as error:
        raise ConditionError(f'"{expression}" needs the field {error}, which is absent') from None
    except Exception as error:  # The library raises plain built-in errors of many types.
        raise ConditionError(f'"{expression}" cannot be evaluated: {error}') from None


def holds(expression: str, values: Mapping[str, object]) -> bool:
    answer = evaluate(expression, values)
    if not isinstance(answer, bool):
        raise ConditionError(f'"{expression}" must give true or false, and gave {answer!r:.60}')
    return answer


def render(template: str, values: Mapping[str, object]) -> str:
    """Fill each hole once. What goes into a hole is never read as a template itself."""

    def fill(hole: re.Match[str]) -> str:
        value = evaluate(hole[1], values)
        if isinstance(value, str):
            return value
        return json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)

    return _HOLE.sub(fill, template)
