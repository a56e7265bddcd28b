"""Every error over HTTP has the form that `--json` prints."""

import json
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import Request, Response
from starlette.exceptions import HTTPException


class Refusal(HTTPException):
    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status, message, headers)
        self.code = code


def json_response(status: int, value: object, headers: Mapping[str, str] | None = None) -> Response:
    """In ASCII, since a message may quote text that UTF-8 cannot hold."""
    return Response(json.dumps(value) + "\n", status, headers, "application/json")


async def answer(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    code = error.code if isinstance(error, Refusal) else HTTPStatus(error.status_code).name.lower()
    body = {"error": {"code": code, "message": error.detail}}
    return json_response(error.status_code, body, error.headers)
