"""Which errors of real clients leave an action's outcome open, and which show that it failed."""

import asyncio
import contextlib
import http.client
import inspect
import smtplib
import socket
import sqlite3
import ssl
import subprocess
import sys
import urllib.request
from enum import Enum
from urllib.parse import urlsplit

import aiohttp
import anthropic
import httpx
import httpx2
import openai
import psycopg
import pytest
import requests
import slack_sdk
import sqlalchemy
import urllib3

from tests.tools.faulty_servers import AMPLE, PATIENCE, mail_server
from wakeful import InvalidInput
from wakeful.tools.failures import doubt_after

# Loading the system's certificates for each client would take most of these tests' time.
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class OwnError(Exception):
    pass


async def is_open(act, *arguments):
    try:
        if inspect.isawaitable(result := act(*arguments)):
            await result
    except Exception as error:
        return bool(doubt_after(error))
    raise AssertionError("the call did not fail")


def with_urllib(url, timeout=AMPLE, data=b"x"):
    with urllib.request.urlopen(url, data, timeout, context=TLS) as response:
        response.read()


def with_http_client(url, timeout=AMPLE):
    scheme, place, path, *_ = urlsplit(url)
    connection = http.client.HTTPConnection(place, timeout=timeout)
    if scheme == "https":
        connection = http.client.HTTPSConnection(place, timeout=timeout, context=TLS)
    try:
        connection.request("POST", path, b"x")
        response = connection.getresponse()
        response.read()
    finally:
        connection.close()
    if response.status >= 400:
        raise OwnError("it did not work")


def with_urllib3(url, timeout=AMPLE):
    with urllib3.PoolManager(ssl_context=TLS) as pool:
        response = pool.request("POST", url, body=b"x", timeout=timeout)
    return response.json()["id"]


def with_requests(url, timeout=AMPLE):
    requests.post(url, b"x", timeout=timeout).raise_for_status()


def with_httpx(url, timeout=AMPLE):
    httpx.post(url, content=b"x", timeout=timeout, verify=TLS).raise_for_status()


async def with_httpx2(url, timeout=AMPLE):
    limits = httpx2.Timeout(timeout if "https" in url else AMPLE, read=timeout)
    async with httpx2.AsyncClient(timeout=limits, verify=TLS) as client:
        (await client.post(url, content=b"x")).raise_for_status()


async def with_aiohttp(url, timeout=AMPLE):
    limits = aiohttp.ClientTimeout(connect=timeout if "https" in url else None, sock_read=timeout)
    async with aiohttp.ClientSession(timeout=limits, raise_for_status=True) as session:
        await (await session.post(url, data=b"x", ssl=TLS)).read()


def sdk_options(url, timeout):
    client = httpx2.Client(verify=TLS)
    return {"base_url": url, "api_key": "k", "timeout": timeout, "http_client": client}


def with_openai(url, timeout=AMPLE):
    with openai.OpenAI(max_retries=0, **sdk_options(url, timeout)) as client:
        client.post("/files", cast_to=object, body={})


def with_anthropic(url, timeout=AMPLE):
    with anthropic.Anthropic(max_retries=0, **sdk_options(url, timeout)) as client:
        client.post("/files", cast_to=object, body={})


def with_slack(url, timeout=AMPLE):
    client = slack_sdk.WebClient("k", f"{url}/", timeout, TLS, retry_handlers=[])
    client.chat_postMessage(channel="c", text="x")


CLIENTS = [
    *(with_urllib, with_http_client, with_urllib3, with_requests, with_httpx, with_httpx2),
    *(with_aiohttp, with_openai, with_anthropic, with_slack),
]
OPEN = ("hang", "drop", "reset", "cut", "garbage", "500", "503")
PLAIN = ("400", "404", "429", "refused", "handshake")


@pytest.mark.parametrize("client", CLIENTS)
async def test_an_outcome_is_open_only_if_the_request_was_sent_and_not_refused(client, faulty):
    found = {}
    for fault in (*OPEN, *PLAIN):
        timeout = PATIENCE if fault in ("hang", "handshake") else AMPLE
        found[fault] = await is_open(client, faulty.url(fault), timeout)
    assert found == dict.fromkeys(OPEN, True) | dict.fromkeys(PLAIN, False)


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_name_that_does_not_resolve_is_a_plain_failure(client, monkeypatch):
    def no_such_name(*arguments, **options):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    assert not await is_open(client, "http://localhost/x")


async def test_waiting_in_vain_for_a_pooled_connection_is_a_plain_failure(faulty):
    limits, timeout = httpx.Limits(max_connections=1), httpx.Timeout(AMPLE, pool=PATIENCE)
    with (
        httpx.Client(limits=limits, timeout=timeout, verify=TLS) as client,
        client.stream("GET", faulty.url("200")),
    ):
        assert not await is_open(client.post, faulty.url("200"))


async def test_a_deadline_around_a_client_counts_by_how_far_the_client_had_got(faulty):
    async def cut_off(client, fault, wait):
        async with asyncio.timeout(None) as deadline:
            waiting = asyncio.ensure_future(asyncio.to_thread(wait))
            waiting.add_done_callback(lambda _: deadline.reschedule(0))
            await client(faulty.url(fault))

    def hear_a_greeting():
        peer = stack.enter_context(faulty.mute_listener.accept()[0])
        peer.recv(1)

    with contextlib.ExitStack() as stack:
        for client in (with_httpx2, with_aiohttp):
            faulty.heard.clear()
            assert await is_open(cut_off, client, "hang", faulty.heard.wait)
            assert not await is_open(cut_off, client, "handshake", hear_a_greeting)


async def test_sockets_and_streams_are_open_once_they_are_connected(faulty):
    def with_socket(port):
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.settimeout(PATIENCE)
            connection.sendall(b"pay")
            connection.recv(1)

    async def with_streams(port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"POST /drop HTTP/1.0\r\n\r\n")
        try:
            await reader.readexactly(1)
        finally:
            writer.close()

    assert await is_open(with_socket, faulty.mute)
    assert await is_open(with_streams, faulty.server_port)
    assert not await is_open(with_socket, faulty.closed)
    assert not await is_open(with_streams, faulty.closed)


@pytest.mark.parametrize(
    ("hang_up_at", "reply", "expected"),
    [("EHLO", "", False), ("RCPT", "", False), (".", "", True), ("QUIT", "554 spam", False)],
)
async def test_mail_is_open_only_if_the_server_had_the_message(hang_up_at, reply, expected):
    def send(port):
        with smtplib.SMTP("127.0.0.1", port, "localhost") as server:
            server.sendmail("a@example.com", "b@example.com", "Hello")

    with mail_server(hang_up_at, reply) as port:
        assert await is_open(send, port) is expected


async def test_a_process_that_is_cut_short_is_open_and_one_that_exits_has_failed():
    def run(code, timeout=AMPLE):
        subprocess.run([sys.executable, "-S", "-c", code], timeout=timeout, check=True)

    assert await is_open(run, "import time; time.sleep(60)", PATIENCE)
    assert await is_open(run, "import os; os.kill(os.getpid(), 9)")
    assert not await is_open(run, "raise SystemExit(1)")


async def test_a_database_that_cannot_be_reached_or_says_no_is_a_plain_failure(faulty):
    assert not await is_open(psycopg.connect, f"host=127.0.0.1 port={faulty.closed}")
    connection = sqlite3.connect(":memory:")
    assert not await is_open(connection.execute, "insert into nothing values (1)")
    connection.close()


@pytest.mark.slow
async def test_a_lost_database_connection_is_open_and_a_cancelled_statement_is_not(postgres_url):
    def directly(statement):
        with psycopg.connect(postgres_url) as connection:
            connection.execute(statement)

    def through_sqlalchemy(statement):
        url = sqlalchemy.make_url(postgres_url).set(drivername="postgresql+psycopg")
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
            connection.exec_driver_sql(statement)

    for execute in (directly, through_sqlalchemy):
        assert await is_open(execute, "select pg_terminate_backend(pg_backend_pid())")
        assert not await is_open(execute, "set statement_timeout = 1; select pg_sleep(5)")
        assert not await is_open(execute, "select 1 / 0")


def raising(error):
    raise error


@pytest.mark.parametrize(("status", "expected"), [(503, True), (402, False)])
async def test_an_error_of_any_class_counts_by_the_status_that_it_carries(status, expected):
    as_botocore = {"response": {"ResponseMetadata": {"HTTPStatusCode": status}}}
    for attributes in ({"status_code": status}, {"http_status": status}, as_botocore):
        vars(error := OwnError()).update(attributes)
        assert await is_open(raising, error) is expected


async def test_a_grpc_error_counts_by_its_code():
    codes = Enum("StatusCode", ["DEADLINE_EXCEEDED", "NOT_FOUND"])

    class RpcError(Exception):
        def code(self):
            return self.args[0]

    assert await is_open(raising, RpcError(codes.DEADLINE_EXCEEDED))
    assert not await is_open(raising, RpcError(codes.NOT_FOUND))


def as_cause(url):
    try:
        with_httpx(url)
    except httpx.HTTPError as error:
        raise OwnError("no review") from error


def as_hidden_context(url):
    try:
        with_requests(url)
    except OSError:
        raise OwnError("no review") from None


def as_argument(url):
    try:
        with_urllib(url)
    except OSError as error:
        kept = error
    raise OwnError("no review", kept)


def as_invalid_input(url):
    try:
        with_httpx(url)
    except httpx.HTTPError as error:
        raise InvalidInput("no review") from error


async def in_a_group(url):
    async with asyncio.TaskGroup() as group:
        group.create_task(with_httpx2(url))


@pytest.mark.parametrize(
    "wrapped", [as_cause, as_hidden_context, as_argument, as_invalid_input, in_a_group]
)
async def test_wrapping_an_error_changes_nothing(wrapped, faulty):
    faults = {"drop": True, "500": True, "404": False, "refused": False}
    assert {fault: await is_open(wrapped, faulty.url(fault)) for fault in faults} == faults


async def test_invalid_input_from_none_says_that_nothing_happened(faulty):
    def act():
        try:
            with_httpx(faulty.url("500"))
        except httpx.HTTPError:
            raise InvalidInput("this server answers 500 to a bad address") from None

    assert not await is_open(act)


@pytest.mark.parametrize(
    ("method", "first", "then", "expected"),
    [
        ("GET", "drop", "404", False),
        ("GET", "503", "refused", False),
        ("POST", "refused", "drop", True),
        ("POST", "404", "500", True),
        # The first request may be why the second is refused.
        ("POST", "drop", "409", True),
        ("POST", "503", "refused", True),
    ],
)
@pytest.mark.parametrize("library", ["httpx", "requests", "urllib"])
async def test_an_earlier_handled_error_counts_only_if_its_request_may_have_acted(
    library, method, first, then, expected, faulty
):
    def request(method, url):
        if library == "urllib":
            with_urllib(url, data=b"x" if method == "POST" else None)
        elif library == "httpx":
            httpx.request(method, url, verify=TLS).raise_for_status()
        else:
            requests.request(method, url).raise_for_status()

    def act():
        try:
            request(method, faulty.url(first))
        except Exception:
            request("POST", faulty.url(then))

    assert await is_open(act) is expected


async def test_an_error_that_the_host_program_is_handling_has_no_bearing():
    try:
        raise TimeoutError
    except TimeoutError:
        assert not await is_open(int, "not a number")


async def test_errors_that_refer_to_each_other_are_followed_once():
    one, other = OwnError(), OwnError()
    one.args, other.args = (other,), (one, TimeoutError())
    assert await is_open(raising, one)
