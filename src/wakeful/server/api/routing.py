"""Each request takes the same steps: who, how often, may they, what, whose, and then the call."""

import asyncio
import functools
import operator
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from wakeful.clock import SystemClock
from wakeful.engine.sessions import own_key
from wakeful.errors import InvalidInput, NotFound, WakefulError
from wakeful.runtime.lookup import session_name
from wakeful.runtime.memory import MemoryView
from wakeful.runtime.runtime import Runtime
from wakeful.runtime.tokens import Caller
from wakeful.server import access, refusals
from wakeful.server.api import confining, paging, streams, tainting
from wakeful.server.api.describing import route_options, status_of
from wakeful.server.api.operations import OPERATIONS
from wakeful.server.api.reading import arguments_of
from wakeful.server.api.shapes import Shape, shape_of
from wakeful.server.limits import Bodies, Rate, too_many
from wakeful.server.refusals import Refusal, json_response

# For each user, on each server.
PER_SECOND, BURST = 200, 2000
USERS_REMEMBERED = 10_000

# It only has the description say that a token is needed.
_BEARER = HTTPBearer(auto_error=False, scheme_name="token")


def router(
    runtime: Runtime, *, auth: Callable[..., Any] | None = None, bodies: Bodies | None = None
) -> APIRouter:
    async def by_token(request: Request, _: Annotated[object, Depends(_BEARER)]) -> Caller:
        return await access.bearer(runtime, request)

    routes = APIRouter(prefix="/v1", route_class=_Route, default_response_class=Response)
    api = _Api(runtime, bodies or Bodies(), by_token=auth is None)
    for operation in OPERATIONS:
        shape = shape_of(operation)
        endpoint = _endpoint(api, shape, auth or by_token)
        routes.add_api_route(operation.path, endpoint, **route_options(shape))
    return routes


def _endpoint(api: "_Api", shape: Shape, auth: Callable[..., Any]) -> Callable[..., Any]:
    async def endpoint(request: Request, caller: Annotated[object, Depends(auth)]) -> Response:
        if caller is None:
            raise access.unauthorized("sign in first")
        if not isinstance(caller, Caller):
            raise TypeError("the `auth` of `runtime.router` must give a `wakeful.Caller` or None")
        return await api.answer(shape, request, caller)

    return endpoint


class _Route(APIRoute):
    """Answers its own errors, since a host's application has no handlers for them."""

    def get_route_handler(self) -> Callable[[Request], Any]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                response = await handle(request)
            except Refusal as refusal:
                response = await refusals.answer(request, refusal)
            except WakefulError as error:
                response = await refusals.answer(request, refusals.refusal_for(error))
            response.headers["Cache-Control"] = "no-store"
            response.headers["X-Content-Type-Options"] = "nosniff"
            return response

        return answer


class _Api:
    def __init__(self, runtime: Runtime, bodies: Bodies, *, by_token: bool) -> None:
        self._runtime, self._bodies = runtime, bodies
        self._rates = OrderedDict[str, Rate]()
        self._following = streams.Following(runtime, by_token=by_token)

    async def answer(self, shape: Shape, request: Request, caller: Caller) -> Response:
        self._count(caller.user)
        confining.admit(caller, shape.operation)
        tainting.admit(caller, shape.operation)
        arguments = await arguments_of(shape, request, self._bodies)
        if not caller.trusted:
            tainting.taint(shape.operation, arguments)
        if access.may(caller, "look"):
            return await self._call(shape, request, caller, arguments)
        try:
            if caller.limited:
                await confining.confine(self._runtime, caller, shape.operation, arguments)
            if not access.has_role(caller, "look"):
                await self._keep_to_own(shape, caller, arguments)
            return await self._call(shape, request, caller, arguments)
        except NotFound:
            # The usual message suggests names, which may be other people's.
            raise NotFound("there is no such agent, or nothing of yours by that name") from None

    def _count(self, user: str) -> None:
        rate = self._rates.setdefault(user, Rate(SystemClock(), PER_SECOND, BURST))
        self._rates.move_to_end(user)
        if len(self._rates) > USERS_REMEMBERED:
            self._rates.popitem(last=False)
        if not rate.allows():
            raise too_many(f"a user may make {PER_SECOND} requests a second, after {BURST:,}")

    async def _keep_to_own(self, shape: Shape, caller: Caller, arguments: dict[str, Any]) -> None:
        """To a sender, what is someone else's does not exist."""
        session, is_signal = None, shape.operation.name == "signal"
        if "of" in arguments:
            if arguments["of"] not in (None, caller.user):
                access.require_role(caller, "look")
            arguments["of"], agent = caller.user, arguments.get("agent") or ""
            session = agent if "/" in agent else None
        elif "run" in shape.in_path or (is_signal and arguments["run"] is not None):
            # A signal that names its run goes to that run's session, or is refused.
            session = (await self._runtime.get_run(arguments["run"])).session
        elif "session" in shape.in_path:
            if is_signal and "/" not in arguments["session"]:
                arguments["session"] += f"/{own_key(caller.user)}"
            session = session_name(arguments["session"])
        if session is None:
            return
        if not access.sees(caller, session):
            raise NotFound(session)

    async def _call(
        self, shape: Shape, request: Request, caller: Caller, arguments: dict[str, Any]
    ) -> Response:
        operation = shape.operation
        if operation.name == "follow":
            return await self._following.respond(request, caller, **arguments)
        method = await self._method(shape, caller, arguments)
        if shape.streams:
            return await streams.lines(method(**arguments))
        if operation.paging:
            limit, cursor = arguments.pop("limit"), arguments.pop("cursor", None)
            lister = functools.partial(method, **arguments)
            items, further = await paging.page(operation.paging, lister, limit, cursor)
            return json_response(200, items, _link(request, further))
        result = await _to_its_end(method(**arguments))
        if (status := status_of(shape)) == 204:
            return Response(status_code=status)
        return json_response(status, result)

    async def _method(
        self, shape: Shape, caller: Caller, arguments: dict[str, Any]
    ) -> Callable[..., Any]:
        """The function to call, with `arguments` changed to fit it."""
        operation, runtime = shape.operation, self._runtime
        if operation.instead is not None:
            return functools.partial(operation.instead, runtime, caller)
        if caller.limited and operation.name == "approvals":
            return functools.partial(runtime._approvals, caller.agents)
        if operation.actor is not None and operation.actor in shape.arguments:
            arguments[operation.actor] = access.acting_as(caller)
        method: Callable[..., Any] = operator.attrgetter(operation.name)(runtime)
        if "as_agent" in arguments and (view := await self._view(caller, arguments)):
            if "seen_by" in shape.arguments:
                arguments["seen_by"] = view
            else:
                method = getattr(view, method.__name__)
        return method

    async def _view(self, caller: Caller, arguments: dict[str, Any]) -> MemoryView | None:
        agent, user, key = map(arguments.pop, ("as_agent", "as_user", "as_session"))
        if agent is not None:
            return await self._runtime.memory.seen_by(agent, user=user, session=key)
        if user is not None or key is not None:
            raise InvalidInput('"as_user" and "as_session" need "as_agent"')
        return confining.memory_of(self._runtime, caller) if caller.limited else None


async def _to_its_end(call: Awaitable[object]) -> object:
    """A host may cancel a request whose client has gone. That must not stop a change halfway."""
    task = asyncio.ensure_future(call)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(task)


def _link(request: Request, further: dict[str, object] | None) -> dict[str, str]:
    if further is None:
        return {}
    # Only the query, so that it holds behind a proxy that changes the host or the path.
    return {"Link": f'<?{urlencode({**request.query_params, **further})}>; rel="next"'}
