"""A webhook receiver on loopback."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple


class Post(NamedTuple):
    headers: dict
    body: bytes
    status: int


class Endpoint:
    def __init__(self, status=200):
        self.status = status
        self.posts = []
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = self.rfile.read(int(self.headers["content-length"])), endpoint.status
                self.send_response(status)
                self.send_header("content-length", "0")
                self.end_headers()
                endpoint.posts.append(Post(dict(self.headers), body, status))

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
