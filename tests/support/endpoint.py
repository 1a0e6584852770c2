"""A webhook receiver on loopback."""

import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple


class Post(NamedTuple):
    headers: dict
    body: bytes
    status: int
    time: float


class Endpoint:
    def __init__(self, status=200, headers=None):
        """`status` may be a function of the body."""
        self.status, self.headers = status, headers or {}
        self.posts = []
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = self.rfile.read(int(self.headers["content-length"])), endpoint.status
                status = status(body) if callable(status) else status
                endpoint.posts.append(Post(dict(self.headers), body, status, time.monotonic()))
                self.send_response(status)
                for header in endpoint.headers.items():
                    self.send_header(*header)
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/secret-path"

    def __enter__(self):
        Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def taken(self):
        return [post for post in self.posts if post.status == 200]
