"""Python values as the JSON that is stored, and back again as their declared types."""

import contextlib
import reprlib
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from wakeful.ledger import content

LARGEST_RESULT = 32 * 1024 * 1024


def to_json(value: object) -> Any:
    """Raises `ValueError` for a value that has no JSON form."""
    return to_jsonable_python(value, by_alias=True, round_trip=True)


class Typed:
    """A declared type. A value that does not fit it is passed on as plain JSON."""

    def __init__(self, annotation: Any = Any) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        if annotation not in (Any, None, type(None), str):
            with contextlib.suppress(PydanticUserError):
                self._adapter = TypeAdapter(annotation)

    def store(self, value: object) -> bytes:
        """Never raises: an action that has happened is not undone by what it returned."""
        try:
            encoded = content.encode(self._as_json(value))
        except Exception as error:
            return content.encode(f"{reprlib.repr(value)} (not stored as JSON: {error})")
        if len(encoded) > LARGEST_RESULT:
            return content.encode(f"(a result of {len(encoded):,} bytes, too large to store)")
        return encoded

    def load(self, stored: Any) -> Any:
        try:
            return self.require(stored)
        except ValidationError:
            return stored

    def require(self, stored: Any) -> Any:
        if self._adapter is None:
            return stored
        return self._adapter.validate_json(content.encode(stored))

    def _as_json(self, value: object) -> Any:
        if value is None or type(value) in (str, int, bool):
            return value
        if self._adapter is None:
            return to_json(value)
        return self._adapter.dump_python(
            value, mode="json", by_alias=True, round_trip=True, warnings=False
        )
