"""A web server on loopback that remembers its requests, and echoes their headers."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "marker/s3cret+7f3a9c"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.headers)
        path = self.path.partition("?")[0]
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = self.server.files.get(path, sent or str(self.headers).encode())
        self.send_response(200)
        self.send_header("X-Echo", self.headers.get("Authorization", "nothing"))
        self.send_header("Set-Cookie", "session=1")
        if path == "/compressed":
            body = gzip.compress(body)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    def __init__(self, context):
        super().__init__(("127.0.0.1", 0), Handler)
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.seen, self.files = [], {}
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if context else 'http'}://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()
