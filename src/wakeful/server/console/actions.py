"""What the console's forms do. Each acts as the signed-in user, and then leads to a page."""

from typing import Any

from fastapi import Response

from wakeful.engine.sessions import own_key
from wakeful.errors import InvalidInput
from wakeful.names import unknown
from wakeful.runtime import commands
from wakeful.runtime.granting import check_period
from wakeful.runtime.views import session as sessions
from wakeful.server import access
from wakeful.server.console.pages.memory import rollback_page, rollback_target
from wakeful.server.console.visit import Visit, local_path, see_other
from wakeful.server.console.wording import session_url, url
from wakeful.server.limits import parse_json
from wakeful.server.refusals import Refusal


def _back(visit: Visit) -> Response:
    return see_other(local_path(visit.text("back")))


def _prose(visit: Visit, name: str) -> str:
    return visit.text(name).replace("\r\n", "\n").strip()


def _json(visit: Visit, name: str) -> Any:
    try:
        return parse_json(written.encode()) if (written := _prose(visit, name)) else None
    except Refusal as refusal:
        raise InvalidInput(refusal.detail.replace("the body", f'"{name}"')) from None


def _choice(visit: Visit, name: str, *choices: str) -> str:
    if (given := visit.text(name)) not in choices:
        raise InvalidInput(unknown(name, given, choices))
    return given


async def send(visit: Visit) -> Response:
    agent, who = visit.text("agent"), visit.who
    if not (message := _prose(visit, "message")):
        raise InvalidInput("write a message first")
    key = visit.text("key") or own_key(who.user)
    handle = await visit.runtime.send(
        agent,
        _json(visit, "message") if visit.text("json") else message,
        session=access.session_for(who, agent, key),
        user=visit.user,
        idempotency_key=visit.text("once") or None,
        steer=bool(visit.text("steer")),
        channel="console",
    )
    return see_other(session_url(handle.session))


async def approve(visit: Visit) -> Response:
    call = await sessions.call(visit.ledger, visit.text("id"))
    edit = _json(visit, "arguments")
    if isinstance(edit, dict) and (gone := sorted(call.effect.arguments.keys() - edit.keys())):
        raise InvalidInput(f'the edit leaves out "{gone[0]}"; give every argument a value')
    period = check_period(written) if (written := visit.text("period")) else None
    note, shown = _prose(visit, "note") or None, visit.number("shown")
    await commands.decide_approval(
        visit.parts, call.effect.id, "approved", note, visit.user, edit, period, shown
    )
    return see_other(url("/approvals", call.effect.id))


async def deny(visit: Visit) -> Response:
    note = _prose(visit, "note") or None
    denied = await visit.runtime.deny(visit.text("id"), note=note, user=visit.user)
    return see_other(url("/approvals", denied.id))


async def resolve(visit: Visit) -> Response:
    done = _choice(visit, "outcome", "done", "not-done") == "done"
    result = (_prose(visit, "result") or None) if done else None
    await visit.runtime.resolve(visit.text("id"), done=done, result=result, user=visit.user)
    return _back(visit)


async def redeliver(visit: Visit) -> Response:
    await visit.runtime.redeliver(id_ := visit.text("id"), user=visit.user)
    # The failure stays on record as it is. The new attempt shows in its target's timeline.
    return see_other(session_url((await sessions.call(visit.ledger, id_)).effect.session))


async def cancel(visit: Visit) -> Response:
    await visit.runtime.cancel(visit.text("run"), user=visit.user)
    return _back(visit)


async def retry(visit: Visit) -> Response:
    await visit.runtime.retry(visit.text("run"), user=visit.user)
    return _back(visit)


async def pause(visit: Visit) -> Response:
    runtime = visit.runtime
    change = (
        runtime.pause if _choice(visit, "verb", "pause", "resume") == "pause" else runtime.resume
    )
    await change(visit.text("target") or None, user=visit.user)
    return _back(visit)


async def revoke(visit: Visit) -> Response:
    await visit.runtime.revoke(visit.text("id"), user=visit.user)
    return _back(visit)


async def signal(visit: Visit) -> Response:
    session, name = visit.text("session"), visit.text("name")
    await visit.runtime.signal(session, name, _json(visit, "value"), user=visit.user)
    return _back(visit)


async def fork(visit: Visit) -> Response:
    at, key = visit.number("at"), visit.text("key") or None
    made = await visit.runtime.fork(visit.text("session"), at=at, key=key, user=visit.user)
    return see_other(session_url(made))


async def trigger(visit: Visit) -> Response:
    triggers, name, user = visit.runtime.triggers, visit.text("trigger"), visit.user
    match _choice(visit, "verb", "fire", "pause", "resume", "cancel"):
        case "fire":
            force = bool(visit.text("force"))
            await triggers.fire(name, _json(visit, "payload"), force=force, user=user)
        case "pause":
            await triggers.pause(name, user=user)
        case "resume":
            await triggers.resume(name, user=user)
        case "cancel":
            await triggers.cancel(name, user=user)
            return see_other("/schedule")
    return _back(visit)


async def fact(visit: Visit) -> Response:
    memory, verbs = visit.runtime.memory, ("settle", "dismiss", "release", "retract", "quarantine")
    await getattr(memory, _choice(visit, "verb", *verbs))(visit.text("id"), user=visit.user)
    return _back(visit)


async def rollback(visit: Visit) -> Response:
    report = await visit.runtime.rollback(**rollback_target(visit), user=visit.user)
    return await rollback_page(visit, report)
