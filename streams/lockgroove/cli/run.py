"""The commands that run until they are stopped."""

import signal
from pathlib import Path
from threading import Event
from typing import Annotated

import typer

from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    Json,
    JsonLogs,
    TopologyFile,
    read_topology,
)
from lockgroove.cli.output import write_json
from lockgroove.cli.recordings import Export, open_history
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP


def worker(
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    data_dir: Annotated[
        Path,
        typer.Option(
            envvar="LOCKGROOVE_DATA_DIR",
            metavar="DIR",
            help=(
                "The directory for this worker's local state. If lost, it is restored from Kafka."
            ),
        ),
    ] = Path(".lockgroove/state"),
    http: Annotated[
        str | None,
        typer.Option(
            envvar="LOCKGROOVE_HTTP",
            metavar="[HOST:]PORT",
            help="Where to serve /metrics, /healthz and /readyz.",
            show_default="127.0.0.1:9464",
        ),
    ] = None,
    batch_size: Annotated[
        int,
        typer.Option(min=1, max=20_000, help="The maximum number of records in one transaction."),
    ] = 2000,
    as_json: JsonLogs = False,
) -> None:
    """Run a worker: it creates missing topics, and logs `ready` once it is judging.

    LOCKGROOVE_SECRET must be set, and the same for every worker. Start more workers to share
    the load. SIGTERM finishes the current batch and leaves the group.
    """
    from lockgroove.process.logs import configure_logging
    from lockgroove.worker.app import run_worker

    configure_logging(as_json=as_json)
    address = parse_address(http) if http else None
    run_worker(read_topology(topology), bootstrap, data_dir, http=address, batch_size=batch_size)


def gateway(
    http: Annotated[
        str, typer.Option("--http", "--port", metavar="[HOST:]PORT", help="Where to listen.")
    ] = "127.0.0.1:9466",
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: JsonLogs = False,
) -> None:
    """Accept webhooks and CloudEvents at POST /WIRING, for each wiring that has a `gateway`."""
    import asyncio

    from lockgroove.gateway.server import Server
    from lockgroove.kafka.cluster import Cluster
    from lockgroove.process.logs import configure_logging

    configure_logging(as_json=as_json)
    server = Server(read_topology(topology), Cluster(bootstrap, role="gateway", verbose=True))
    asyncio.run(server.run(parse_address(http)))


def console(
    http: Annotated[
        str, typer.Option("--http", "--port", metavar="[HOST:]PORT", help="Where to listen.")
    ] = "127.0.0.1:9465",
    payloads: Annotated[
        bool,
        typer.Option("--payloads/--no-payloads", help="Whether viewers may see event payloads."),
    ] = True,
    export: Export = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
) -> None:
    """Serve a read-only web page of the state, refusals, lineages, wirings and attempts.

    Any address but loopback needs an access token in LOCKGROOVE_CONSOLE_TOKEN.
    """
    from lockgroove.audit.console.server import access_token, serve
    from lockgroove.audit.console.views import Views

    address = parse_address(http)
    token = access_token(address[0])
    with (
        open_history(export, topology, bootstrap) as history,
        serve(address, Views(history, payloads=payloads), token) as url,
    ):
        stopping = stop_on_signals()
        print(f"The console is ready on {url}/. Ctrl-C stops it.", flush=True)
        stopping.wait()


def broker(
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 9092,
    folder: Annotated[
        Path,
        typer.Option("--dir", metavar="DIR", help="The directory for the broker's data and log."),
    ] = Path(".lockgroove/kafka"),
    as_json: Json = False,
) -> None:
    """Run a real one-node Apache Kafka in the foreground, for development and tests.

    It needs Java 17 or later. The first run downloads the pinned jars (45 MB) into your cache.
    """
    from lockgroove.devbroker.jars import KAFKA_VERSION
    from lockgroove.devbroker.java import JavaBroker

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with JavaBroker(folder, port) as kafka:
            if as_json:
                write_json({"ready": True, "bootstrap": kafka.bootstrap, "log": str(kafka.log)})
            else:
                print(f"Kafka {KAFKA_VERSION} is ready on {kafka.bootstrap}. Ctrl-C stops it.")
            print(end="", flush=True)
            kafka.process.wait()
    except KeyboardInterrupt:
        return
    raise LockgrooveError(f"Kafka exited unexpectedly; see {kafka.log}")


def parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise LockgrooveError(f"{text!r} is not an address; write 9464 or 127.0.0.1:9464")
    return host.strip("[]") or "127.0.0.1", int(port)


def stop_on_signals() -> Event:
    stopping = Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    return stopping
