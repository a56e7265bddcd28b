"""The `policy` key of an agent file."""

from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from wakeful.conditions import check_expression
from wakeful.durations import DAY
from wakeful.spec import Duration, Many, Spec

DEFAULT_EXPIRY = 7 * DAY

Condition = Annotated[str, AfterValidator(lambda text: check_expression(text, ("args", "user")))]


class Rule(Spec):
    tool: str
    condition: Condition | None = Field(None, alias="if")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        return {"tool": value} if isinstance(value, str) else value


class AskRule(Rule):
    expires: Annotated[Duration, Field(gt=0)] = DEFAULT_EXPIRY


class PolicySpec(Spec):
    ask: Many[AskRule] = ()
    deny: Many[Rule] = ()
