"""One entry under the `triggers` key of an agent file."""

from wakeful.spec import Duration, Spec


class TriggerSpec(Spec):
    name: str
    cron: str | None = None
    every: Duration | None = None
    at: str | None = None
    timezone: str = "UTC"
    session: str = "main"
    message: str | None = None
