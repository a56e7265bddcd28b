"""The base of everything that a project's files can say. Each package declares its own keys."""

from typing import Annotated, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
)

from wakeful.durations import format_duration, parse_duration

T = TypeVar("T")


class Spec(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", serialize_by_alias=True, defer_build=True
    )


def _as_list(value: object) -> object:
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else (value,)


def _switch(value: object) -> object:
    return {} if value is True else None if value is False else value


Switch = Annotated[T | None, BeforeValidator(_switch)]
"""Further keys, where `true` stands for their defaults and `false` for none."""

Duration = Annotated[
    int,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string", "examples": ["90s", "1h30m", "2 days"]}),
]
"""Milliseconds, written with a unit."""

Count = Annotated[int, Field(gt=0, strict=True)]

Many = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
"""A list, where a single item may stand without brackets."""
