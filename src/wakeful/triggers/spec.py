"""One entry under the `triggers` key of an agent file."""

import re
from datetime import date
from functools import cache
from importlib import resources
from typing import Annotated, Literal, Self

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, model_validator

from wakeful.clock import EPOCH
from wakeful.conditions import check_template
from wakeful.durations import SECOND, parse_time
from wakeful.errors import InvalidInput
from wakeful.names import check_label, check_name, quoted, unknown
from wakeful.spec import Duration, Spec
from wakeful.triggers.schedule import NICKNAMES, next_slot

TEMPLATE_VARIABLES = ("scheduled_for", "trigger", "agent")
"""What `session` and `message` may use between `{{ }}`. All three are text."""

NEW_SESSION = "new"
"""As a trigger's `session`, gives each fire a session of its own."""

LONGEST_CRON = 500

Overlap = Literal["skip", "queue", "latest", "replace", "allow"]

_FIELDS = {
    "minute": "0-59",
    "hour": "0-23",
    "day-of-month": "1-31 or L",
    "month": "1-12 or JAN-DEC",
    "day-of-week": "0-7 or SUN-SAT",
}

# Checking reads no clock, so that a stored definition stays valid for good.
_CHECKED_FROM = parse_time("2025-01-01")


def _check_cron(written: str) -> str:
    fields = written.split()
    line = " ".join(fields)
    if line.startswith("@"):
        if line.lower() not in NICKNAMES:
            raise InvalidInput(unknown("cron nickname", line, NICKNAMES))
        return line.lower()
    if len(line) > LONGEST_CRON:
        raise InvalidInput(f"a cron line may have {LONGEST_CRON} characters at most")
    if len(fields) != len(_FIELDS):
        raise InvalidInput(
            f"the cron line {quoted(line)} needs five fields ({' '.join(_FIELDS)}), "
            f'like "0 2 * * *"; it has {len(fields)}'
        )
    for index, (name, allowed) in enumerate(_FIELDS.items()):
        alone = ["*"] * index + [fields[index]] + ["*"] * (len(fields) - index - 1)
        try:
            CronSim(" ".join(alone), EPOCH)
        except (CronSimError, AssertionError):
            raise InvalidInput(
                f"the {name} {quoted(fields[index])} in the cron line is not valid; "
                f"use {allowed}, with lists (1,3), rising ranges (1-5) or steps (*/2)"
            ) from None
    for field, size, unit in ((fields[0], 60, "m"), (fields[1], 24, "h")):
        if (step := re.fullmatch(r"\*/(\d+)", field)) and int(step[1]) > size:
            raise InvalidInput(f'cron cannot step by {step[1]}; write "every: {step[1]}{unit}"')
    try:
        CronSim(line, EPOCH)
    except CronSimError:
        raise _never_fires(line) from None
    return line


def _never_fires(line: str) -> InvalidInput:
    return InvalidInput(f'"cron" is {quoted(line)}, which never fires: no such time comes')


@cache
def _zones() -> dict[str, str]:
    # The package's list, not the machine's, so that every worker accepts the same names.
    names = resources.files("tzdata").joinpath("zones").read_text("ascii").split()
    return {name.lower(): name for name in names}


def _check_zone(written: str) -> str:
    key = written.strip().lower().replace(" ", "_")
    if key in _zones():
        return _zones()[key]
    if re.match(r"(utc|gmt)?_?[-+]\d", key):
        raise InvalidInput(
            f'{quoted(written)} is an offset; name a time zone, like "Europe/Berlin"'
        )
    city = "/" + key.rpartition("/")[2]
    for known, name in _zones().items():
        if known.endswith(city):
            raise InvalidInput(f'unknown time zone {quoted(written)}; did you mean "{name}"?')
    message = unknown("time zone", written, _zones().values())
    raise InvalidInput(message if "; " in message else f'{message}; write it like "Europe/Berlin"')


def _a_second_or_more(key: str) -> AfterValidator:
    def check(length: int) -> int:
        if length < SECOND:
            raise InvalidInput(f'"{key}" must be at least 1s')
        return length

    return AfterValidator(check)


def _check_time(value: object) -> str:
    parse_time(value)
    return value.isoformat() if isinstance(value, date) else str(value)


def _check_template(template: str) -> str:
    return check_template(template, TEMPLATE_VARIABLES)


_Template = Annotated[str, AfterValidator(_check_template)]


class TriggerSpec(Spec):
    """A schedule, and the message that it sends to one of the agent's sessions."""

    name: Annotated[str, AfterValidator(lambda name: check_name("trigger", name))]
    cron: Annotated[str, AfterValidator(_check_cron)] | None = None
    every: Annotated[Duration, _a_second_or_more("every")] | None = None
    at: Annotated[str, BeforeValidator(_check_time)] | None = None
    timezone: Annotated[str, AfterValidator(_check_zone)] = "UTC"
    missed: Literal["skip", "latest", "all"] = "latest"
    # Every fire is a little late, so with no grace at all none would ever run.
    grace: Annotated[Duration, _a_second_or_more("grace")] | None = None
    overlap: Overlap | None = None
    session: Annotated[_Template, AfterValidator(lambda key: check_label("session", key))] = "main"
    message: _Template | None = None

    @property
    def on_overlap(self) -> Overlap:
        # Asking for every missed slot and then dropping all but one would make no sense.
        return self.overlap or ("queue" if self.missed == "all" else "latest")

    @model_validator(mode="after")
    def _one_schedule(self) -> Self:
        given = [key for key in ("cron", "every", "at") if getattr(self, key) is not None]
        if not given:
            raise InvalidInput(f'the trigger "{self.name}" needs one of "cron", "every" or "at"')
        if len(given) > 1:
            raise InvalidInput(
                f'"{given[1]}" and "{given[0]}" cannot share a trigger; make two triggers'
            )
        if self.cron is not None and next_slot(self, _CHECKED_FROM) is None:
            raise _never_fires(self.cron)
        return self
