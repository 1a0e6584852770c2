"""/metrics, /healthz and /readyz, on their own thread so that a long batch cannot mute them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

import structlog
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.process.http_server import Address, QuietHandler, serving

DEFAULT_ADDRESS = ("127.0.0.1", 9464)

log = structlog.get_logger()


@contextmanager
def serve(
    address: Address | None, registry: CollectorRegistry, probes: Mapping[str, Callable[[], bool]]
) -> Iterator[str]:
    """Yields the base URL. With no address it takes the default port, or else any free one."""

    class Handler(QuietHandler):
        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self.reply(200, generate_latest(registry), {"Content-Type": CONTENT_TYPE_LATEST})
            elif path in probes:
                self.reply(*((200, b"ok\n") if probes[path]() else (503, b"not now\n")))
            else:
                self.reply(404, b"try /metrics, /healthz or /readyz\n")

    with ExitStack() as stack:
        try:
            url = stack.enter_context(serving(address or DEFAULT_ADDRESS, Handler))
        except LockgrooveError:
            if address:
                raise
            host, port = DEFAULT_ADDRESS
            url = stack.enter_context(serving((host, 0), Handler))
            log.warning(
                "the default metrics port is in use; listening on a random port instead",
                port=port,
                fix="--http PORT",
            )
        yield url
