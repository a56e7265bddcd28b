"""The routes, as one ASGI application."""

from fastapi import FastAPI
from starlette.exceptions import HTTPException

from wakeful.runtime.runtime import Runtime
from wakeful.server import hooks, refusals
from wakeful.server.limits import Bodies


def application(runtime: Runtime) -> FastAPI:
    """`runtime` must be open for as long as the application is served."""
    app = FastAPI(title="Wakeful", openapi_url=None, redirect_slashes=False)
    app.add_exception_handler(HTTPException, refusals.answer)
    app.include_router(hooks.router(runtime, Bodies()))
    return app
