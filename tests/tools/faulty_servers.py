"""Servers on loopback that fail in each way that a real one can."""

import contextlib
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

# How long a client waits for a server that will never answer.
PATIENCE = 0.05
# Long enough for any server that does answer.
AMPLE = 60


class _Handler(BaseHTTPRequestHandler):
    """The path's first part says what happens once the request is in: a status, or a fault."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        fault = self.path.split("/")[1]
        self.server.requests.append(fault)
        self.server.heard.set()
        if fault == "hang":
            self.server.released.wait()
        elif fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif fault == "garbage":
            self.wfile.write(b"this is not HTTP\r\n\r\n")
        elif fault != "drop":
            self.send_response(200 if fault == "cut" else int(fault))
            if fault == "302":
                self.send_header("location", self.path.removeprefix("/302/"))
            self.send_header("content-type", "application/json")
            self.send_header("content-length", "100" if fault == "cut" else "2")
            self.end_headers()
            self.wfile.write(b"{}")

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


class Faulty(ThreadingHTTPServer):
    def __init__(self, closed: int, mute: socket.socket):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests, self.heard, self.released = [], threading.Event(), threading.Event()
        # Nothing listens on the first port. The second takes connections and never speaks.
        self.closed, self.mute, self.mute_listener = closed, mute.getsockname()[1], mute

    def url(self, fault):
        if fault == "refused":
            return f"http://127.0.0.1:{self.closed}/x"
        if fault == "handshake":
            return f"https://127.0.0.1:{self.mute}/x"
        return f"http://127.0.0.1:{self.server_port}/{fault}"

    def handle_error(self, request, address):
        pass


@pytest.fixture
def faulty():
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as mute:
        closed.bind(("127.0.0.1", 0))
        with Faulty(closed.getsockname()[1], mute) as server:
            threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
            yield server
            server.released.set()
            server.shutdown()


@contextlib.contextmanager
def mail_server(hang_up_at, reply_to_message="250 OK"):
    """An SMTP server that hangs up at one command, or at `.` once it has the message."""

    def serve(listener):
        with listener.accept()[0] as peer, peer.makefile("rb") as lines:
            peer.sendall(b"220 ready\r\n")
            in_message = False
            for line in lines:
                word = line.decode().strip().partition(" ")[0].upper()
                if word == hang_up_at:
                    return
                if word == ".":
                    peer.sendall(f"{reply_to_message}\r\n".encode())
                elif not in_message:
                    peer.sendall(b"354 go on\r\n" if word == "DATA" else b"250 OK\r\n")
                in_message = word == "DATA" or (in_message and word != ".")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        yield listener.getsockname()[1]
