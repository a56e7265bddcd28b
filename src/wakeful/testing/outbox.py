"""A record of what a test fleet did to the world, kept apart from the fleet's own log."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True)
class Sent:
    """One execution of a tool that is not `read`."""

    tool: str
    arguments: dict[str, Any]
    effect: str
    session: str
    idempotency_key: str
    at: datetime
