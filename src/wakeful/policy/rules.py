"""Compiles an agent's `tools` and `policy` into Cedar, and asks Cedar about each call."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import cedarpy
from msgspec import Struct

from wakeful.conditions import ConditionError, holds
from wakeful.policy.spec import AskRule, PolicySpec, Rule

_CALL = {"type": "Action", "id": "call"}
_NO_ENTITIES = cedarpy.Entities.from_json_str("[]")


class Allow(Struct, frozen=True):
    rule: str


class Ask(Struct, frozen=True):
    rule: str
    expires: int


class Deny(Struct, frozen=True):
    rule: str
    reason: str


Decision = Allow | Ask | Deny


def covers(written: str, tool: str) -> bool:
    """Whether a name in a file means this tool. `SERVER.*` means each of an MCP server's."""
    return written == tool or (written.endswith(".*") and tool.startswith(written[:-1]))


class Policy:
    """One agent's rules. Asking for approval is a `forbid` that an approval lifts."""

    def __init__(self, agent: str, tools: Iterable[str], spec: PolicySpec) -> None:
        self._agent, self._tools = agent, tuple(tools)
        self._rules: dict[str, Rule] = {
            **{f"policy.deny[{index}]": rule for index, rule in enumerate(spec.deny)},
            **{f"policy.ask[{index}]": rule for index, rule in enumerate(spec.ask)},
        }
        self._conditions: dict[str, dict[str, str]] = {}
        for name, rule in self._rules.items():
            if rule.condition is not None:
                for tool in self._covered(rule):
                    self._conditions.setdefault(tool, {})[name] = rule.condition
        self._policies = cedarpy.PolicySet.from_str(self._compile(self._tools))
        # Cedar is a pure function of the policies and the request, so equal ones share a result.
        self._answer = functools.lru_cache(maxsize=256)(self._evaluate)

    def decide(
        self, tool: str, arguments: Mapping[str, Any], user: str | None, *, approved: bool
    ) -> Decision:
        matched = []
        for name, condition in self._conditions.get(tool, {}).items():
            try:
                if holds(condition, {"args": arguments, "user": user}):
                    matched.append(name)
            except ConditionError as error:
                return Deny(self._cite(name), f"its rule could not be judged: {error}")
        return self._answer(tool, tuple(matched), approved)

    def _evaluate(self, tool: str, matched: tuple[str, ...], approved: bool) -> Decision:
        request = {
            "principal": {"type": "Agent", "id": self._agent},
            "action": _CALL,
            "resource": {"type": "Tool", "id": tool},
            "context": {"approved": approved, "matched": list(matched)},
        }
        answer = cedarpy.is_authorized(request, self._policies, _NO_ENTITIES)
        # Cedar skips a `forbid` that fails, and would then allow the call.
        if errors := answer.diagnostics.errors:
            return Deny(self._cite("error"), f"the policy could not be judged: {errors[0]}")
        names = sorted(answer.diagnostics.id_annotations_by_reason.values())
        if answer.allowed:
            return Allow(self._cite(names[0]))
        if not names:
            return Deny(self._cite("tools"), f'it is not among the tools of "{self._agent}"')
        rules = [self._rules[name] for name in names]
        if not all(isinstance(rule, AskRule) for rule in rules):
            return Deny(self._cite(names[-1]), f'the policy of "{self._agent}" forbids it')
        if isinstance(even_if := self._evaluate(tool, matched, approved=True), Deny):
            return even_if
        soonest = min(rule.expires for rule in rules if isinstance(rule, AskRule))
        return Ask(self._cite(names[0]), soonest)

    def _covered(self, rule: Rule) -> list[str]:
        return [tool for tool in self._tools if covers(rule.tool, tool)] or [rule.tool]

    def _cite(self, rule: str) -> str:
        return f"{self._agent}:{rule}"

    def _compile(self, tools: Iterable[str]) -> str:
        scope = f'principal == Agent::{_quote(self._agent)}, action == Action::"call", resource'
        listed = ", ".join(f"Tool::{_quote(tool)}" for tool in tools)
        policies = [f'@id("tools") permit ({scope}) when {{ [{listed}].contains(resource) }};']
        for name, rule in self._rules.items():
            some = ", ".join(f"Tool::{_quote(tool)}" for tool in self._covered(rule))
            policy = f"@id({_quote(name)}) forbid ({scope}) when {{ [{some}].contains(resource) }}"
            if rule.condition is not None:
                policy += f" when {{ context.matched.contains({_quote(name)}) }}"
            if isinstance(rule, AskRule):
                policy += " unless { context.approved }"
            policies.append(f"{policy};")
        return "\n".join(policies)


def _quote(text: str) -> str:
    plain = (c if c.isalnum() or c in "_.-[]" else f"\\u{{{ord(c):x}}}" for c in text)
    return f'"{"".join(plain)}"'
