"""Gates, and the checklist entries that have them."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from wakeful.artifacts.workspace import check_artifact_name
from wakeful.conditions import check_expression, names_in
from wakeful.durations import MINUTE
from wakeful.errors import InvalidInput
from wakeful.models.messages import as_text
from wakeful.spec import Duration, Many, Spec

MOST_ENTRIES = 100


def check_schema(schema: Any) -> Any:
    """A path is left for the project's loader, which puts the file's schema in its place."""
    if not isinstance(schema, str):
        import jsonschema

        try:
            jsonschema.validators.validator_for(schema).check_schema(schema)
        except jsonschema.SchemaError as error:
            raise InvalidInput(f"this is not a JSON Schema: {error.message:.300}") from None
    return schema


Schema = Annotated[dict[str, JsonValue] | str, AfterValidator(check_schema)]
Test = Annotated[str, AfterValidator(lambda t: check_expression(t, ("value", "before", "args")))]


class PlannedGate(Spec):
    """The gates that an agent may set itself.

    A gate looks at an artifact, at a tool's answer, or else at the answer or result in hand.
    """

    artifact: Annotated[str, AfterValidator(check_artifact_name)] | None = None
    tool: str | None = None
    args: dict[str, JsonValue] = Field(default_factory=dict)

    status: Many[int] = ()
    json_schema: Schema | None = Field(None, alias="schema")
    xml: bool = False
    test: Test | None = Field(None, alias="if")
    changed: bool | None = None

    @property
    def compares(self) -> bool:
        """Whether its tool must also be asked before the work begins."""
        return self.changed is not None or "before" in names_in(self.test or "null")

    def describe(self) -> str:
        return as_text(self.model_dump(mode="json", exclude_defaults=True))

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if self.artifact and self.tool:
            raise InvalidInput('a gate looks at "artifact" or at "tool", and not at both')
        if (self.compares or self.args) and not self.tool:
            raise InvalidInput('"args", "changed" and "before" need a "tool" to ask')
        if not self.model_dump(exclude_defaults=True).keys() - {"tool", "args"}:
            raise InvalidInput('this gate checks nothing; add "if", "schema" or another check')
        return self


class Categories(Spec):
    """A model sorts the run into one of these, and the lists decide."""

    passing: Annotated[Many[str], Field(min_length=1)] = Field(alias="pass")
    failing: Annotated[Many[str], Field(min_length=1)] = Field(alias="fail")
    model: str | None = None


class Gate(PlannedGate):
    function: str | None = None
    command: str | None = None
    timeout: Annotated[Duration, Field(gt=0)] = 5 * MINUTE
    categories: Categories | None = None


class PlannedEntry(Spec):
    task: Annotated[str, Field(min_length=1, max_length=2000)]
    gates: Annotated[Many[PlannedGate], Field(min_length=1)]


class Entry(Spec):
    task: Annotated[str, Field(min_length=1)]
    gates: Annotated[Many[Gate], Field(min_length=1)]
