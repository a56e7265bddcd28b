"""When gates are checked in a model's run, and what follows from their verdicts."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from wakeful.agents.completion.checklist import (
    PROGRESS,
    VERIFY,
    GatesJudged,
    PlanIntroduced,
    entries_of,
)
from wakeful.agents.completion.checks import as_json
from wakeful.agents.completion.spec import Gate
from wakeful.agents.definition import Agent
from wakeful.agents.turn import Turn
from wakeful.agents.window.events import Noted
from wakeful.engine import signals
from wakeful.engine.actions import Action
from wakeful.engine.door import Request
from wakeful.engine.events import Account, EffectSettled
from wakeful.engine.step import Step

Check = dict[str, Any]

PLAN_FIRST = "call commit_plan first, with a gate for each entry"
# Failures in a row that count as a sign of trouble.
REPEATED = 2


class Judge:
    def __init__(self, agent: Agent, actions: Mapping[str, Action]) -> None:
        self._agent, self._actions = agent, actions
        typed = [Gate.model_validate({"schema": agent.output})] if agent.output is not None else []
        self._final = [*typed, *agent.done_when]

    def attend(self, step: Step, turn: Turn) -> bool:
        """Do what must come before the model is next asked. False if there is nothing."""
        progress = step.session.facet(PROGRESS)
        if progress.verdict is not None:
            self._take_verdict(step, turn, *progress.verdict)
        elif not progress.introduced:
            step.session.append(PlanIntroduced())
            if description := self.describe(step):
                step.session.append(Noted(step.run.id, "plan"), description)
        elif checks := self._unjudged_calls(step, turn):
            self._verify(step, f"calls:{turn.acted}", checks)
        elif progress.claimed:
            self._verify_entry(step)
        else:
            entry = (f"entry:{progress.passed + 1}", self._entry_gates(step))
            return any(
                self._look_before(step, subject, _checks(gates))
                for subject, gates in (("answer", self._final), entry)
            )
        return True

    def admit(self, step: Step, reply: int, requests: list[Request]) -> list[Request]:
        """The calls of a reply. There are none yet, while their gates look at how things stand."""
        if self._agent.plan and step.session.facet(PROGRESS).plan is None:
            return [
                replace(r, refusal=PLAN_FIRST) if self._is_work(r.tool) else r for r in requests
            ]
        checks = [c for r in requests for c in self._call_checks(int(r.step), r.tool, r.arguments)]
        return [] if self._look_before(step, f"calls:{reply}", checks) else requests

    def finish(self, step: Step, reply: int, text: str) -> None:
        """The model says that it is done, which is a claim on whatever is still open."""
        progress, subject = step.session.facet(PROGRESS), f"answer:{reply}"
        if self._agent.plan and progress.plan is None:
            self._fail(step, GatesJudged(subject, False, progress.owed), [PLAN_FIRST])
        elif progress.owed:
            reasons = [f'your last call of "{tool}" failed its gates' for tool in progress.owed]
            self._fail(step, GatesJudged(subject, False, progress.owed), reasons)
        elif self._entry_gates(step):
            self._verify_entry(step, text)
        elif self._final and progress.accepted != subject:
            self._verify(step, subject, _checks(self._final, value=text), before="answer")
        elif self._agent.output is not None:
            step.succeed(as_json(text))
        else:
            step.succeed(text, stored_at=reply)

    def describe(self, step: Step) -> str:
        progress, lines = step.session.facet(PROGRESS), []
        if entries := entries_of(step.session, self._agent.checklist):
            lines.append("Your checklist. Do one entry at a time, then call claim_entry.")
        for index, entry in enumerate(entries):
            gates = " ".join(gate.describe() for gate in entry.gates)
            state = "(done)" if index < progress.passed else f"Gates: {gates}"
            lines.append(f"{index + 1}. {entry.task} {state}")
        if self._agent.plan and progress.plan is None:
            lines.append(f"Before you change anything, {PLAN_FIRST}.")
        if self._agent.done_when:
            gates = " ".join(gate.describe() for gate in self._agent.done_when)
            lines.append(f"The run is done only when these gates pass: {gates}")
        return "\n".join(lines)

    def _is_work(self, tool: str) -> bool:
        action = self._actions.get(tool)
        return tool in ("write_artifact", "delegate") or bool(action and action.effect != "read")

    def _entry_gates(self, step: Step) -> Sequence[Gate]:
        entries = entries_of(step.session, self._agent.checklist)
        passed = step.session.facet(PROGRESS).passed
        return entries[passed].gates if passed < len(entries) else ()

    def _verify_entry(self, step: Step, answer: str = "") -> None:
        subject = f"entry:{step.session.facet(PROGRESS).passed + 1}"
        self._verify(step, subject, _checks(self._entry_gates(step), value=answer))

    def _call_checks(self, index: int, tool: str, arguments: object, **more: object) -> list[Check]:
        gates = self._agent.after_call.get(tool, ())
        return _checks(gates, f"{index}.", call=tool, args=arguments, **more)

    def _unjudged_calls(self, step: Step, turn: Turn) -> list[Check]:
        gated = [
            (index, made, made.result)
            for index, made in enumerate(turn.made)
            if made.result and made.tool in self._agent.after_call
        ]
        if not gated or step.session.facet(PROGRESS).judged == f"calls:{turn.acted}":
            return []
        event = step.session.event
        step.session.preload([seq for _, made, result in gated for seq in (made.effect, result)])
        return [
            check
            for index, made, result in gated
            for check in self._call_checks(
                index,
                made.tool,
                event(made.effect).read() or {},
                value=event(result).read(Account).value,
            )
        ]

    def _look_before(self, step: Step, subject: str, checks: list[Check]) -> bool:
        comparing = [check for check in checks if check["compares"]]
        if not comparing or subject in step.session.facet(PROGRESS).before:
            return False
        step.request(Request(f"before {subject}", VERIFY, {"checks": comparing, "look": True}))
        return True

    def _verify(self, step: Step, subject: str, checks: list[Check], before: str = "") -> None:
        if seq := step.session.facet(PROGRESS).before.get(before or subject):
            seen = step.session.event(seq).read(Account).value
            checks = [check | {"before": seen.get(check["id"])} for check in checks]
        step.request(Request(f"check {subject}", VERIFY, {"checks": checks, "look": False}))

    def _take_verdict(self, step: Step, turn: Turn, seq: int, subject: str) -> None:
        event, progress = step.session.event(seq), step.session.facet(PROGRESS)
        assert isinstance(event.data, EffectSettled)
        if event.data.status != "succeeded":
            step.fail("gate_error", f"its gates could not be checked: {event.read(Account).reason}")
            return
        failed: list[Check] = event.read(Account).value
        owed = progress.owed
        if subject.startswith("calls"):
            called = {made.tool for made in turn.made if made.result}
            failing = dict.fromkeys(each["call"] for each in failed)
            owed = (*(tool for tool in owed if tool not in called), *failing)
        judged = GatesJudged(subject, not failed, owed)
        if failed:
            answered = turn.reply is not None
            self._fail(step, judged, [each["reason"] for each in failed], answered=answered)
            return
        step.session.append(judged)
        if subject.startswith("entry") and turn.reply is None:
            entries = entries_of(step.session, self._agent.checklist)[progress.passed + 1 :]
            after = (
                f"Next, {progress.passed + 2}: {entries[0].task}" if entries else "None is left."
            )
            step.session.append(
                Noted(step.run.id, "plan"), f"Entry {progress.passed + 1} passed. {after}"
            )

    def _fail(
        self, step: Step, judged: GatesJudged, reasons: list[str], *, answered: bool = True
    ) -> None:
        session, reason = step.session, "; ".join(reasons)
        session.append(judged, Account(reason=reason))
        failures = session.facet(PROGRESS).failures
        kind, _, number = judged.subject.partition(":")
        what = {"entry": f"Entry {number} is", "calls": "Your call is"}.get(kind, "You are")
        note = f"{what} not done, because a gate failed: {reason}"
        session.append(Noted(step.run.id, "answer" if answered else "gates"), note)
        if failures == min(REPEATED, self._agent.max_gate_failures):
            signals.notice(step.tx, session, "gate_failures", reason)
        if failures >= self._agent.max_gate_failures:
            step.fail("gate_failed", f"a gate failed {failures} times: {reason}")


def _checks(gates: Sequence[Gate], prefix: str = "", **circumstances: object) -> list[Check]:
    return [
        {
            "id": f"{prefix}{index}",
            "gate": gate.model_dump(mode="json", exclude_defaults=True),
            "compares": gate.compares,
            **circumstances,
        }
        for index, gate in enumerate(gates)
    ]
