"""The `memory` key of an agent file, and the names of scopes."""

from typing import Annotated

from pydantic import AfterValidator

from wakeful.errors import InvalidInput
from wakeful.names import check_label
from wakeful.spec import Many, Spec

SESSION_SCOPE = "session"


def check_scope(scope: str) -> str:
    family, _, name = check_label("scope", scope).partition("/")
    if scope in (SESSION_SCOPE, "fleet") or (family in ("agent", "user", "team") and name):
        return scope
    raise InvalidInput(
        f'"{scope}" is not a scope; write session, fleet, agent/NAME, user/NAME or team/NAME'
    )


Scope = Annotated[str, AfterValidator(check_scope)]


class MemorySpec(Spec):
    read: Many[Scope] = ()
    write: Many[Scope] = ()
