"""/metrics, /healthz and /readyz, on their own thread so that a long batch cannot mute them."""

import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import structlog
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from lockgroove.core.errors import LockgrooveError

DEFAULT_ADDRESS = ("127.0.0.1", 9464)

Address = tuple[str, int]
log = structlog.get_logger()


@contextmanager
def serve(
    address: Address | None, registry: CollectorRegistry, probes: Mapping[str, Callable[[], bool]]
) -> Iterator[str]:
    """Yields the base URL. With no address it takes the default port, or else any free one."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._reply(200, generate_latest(registry), CONTENT_TYPE_LATEST)
            elif path in probes:
                self._reply(*((200, b"ok\n") if probes[path]() else (503, b"not now\n")))
            else:
                self._reply(404, b"try /metrics, /healthz or /readyz\n")

        def log_message(self, *_: object) -> None:
            pass

        def _reply(self, status: int, body: bytes, content_type: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    host, port = address or DEFAULT_ADDRESS

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        if address:
            raise LockgrooveError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        server = Server((host, 0), Handler)
        log.warning("the default port for metrics is taken", port=port, mend="--http PORT")
    Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    try:
        yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.server_close()
