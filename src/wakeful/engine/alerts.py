"""Alerts: events that `status` puts first and that the server logs. Any stream can hold one."""

from typing import Any

from wakeful.engine.events import Account
from wakeful.ledger import schema
from wakeful.ledger.events import Event, EventData, event_type
from wakeful.ledger.streams import Row
from wakeful.ledger.transaction import Stream


@event_type("alert.raised")
class AlertRaised(EventData, frozen=True):
    """One that names a run or an effect stands for as long as that is failed, parked or unknown."""

    code: str
    run: int | None = None
    effect: int | None = None


def alert(
    stream: Stream[Any],
    code: str,
    reason: str,
    *,
    run: int | None = None,
    effect: int | None = None,
) -> None:
    stream.append(AlertRaised(code, run, effect), Account(reason=reason))


def alert_row(event: Event, data: AlertRaised) -> Row:
    values = {"code": data.code, "run": data.run, "effect": data.effect, "at": event.at}
    return Row(schema.alerts, event.seq, values)
