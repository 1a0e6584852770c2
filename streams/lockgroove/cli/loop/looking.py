"""The `loop` commands that only read."""

from typing import Annotated

import msgspec
import typer

from lockgroove.cli.loop.options import (
    DEFAULT_FOLDER,
    Folder,
    InKafka,
    Name,
    loop_in,
    store_in,
)
from lockgroove.cli.options import DEFAULT_TOPOLOGY, Bootstrap, Json, TopologyFile
from lockgroove.cli.output import counted, say, warn, write_json
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP


def show(
    name: Name,
    key: Annotated[str | None, typer.Argument(metavar="[KEY]", help="An id or entity.")] = None,
    folder: Folder = DEFAULT_FOLDER,
    in_kafka: InKafka = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Show what a loop remembers. Keys are stored as hashes, so name one to look it up."""
    status = loop_in(name, folder, in_kafka, topology, bootstrap).status(key)
    if as_json:
        write_json(status)
        return
    for field, value in msgspec.structs.asdict(status.key or status).items():
        if field != "key" and not isinstance(value, list):
            say((f"{field.replace('_', ' '):<15}", "bold"), "none" if value is None else str(value))
    if status.key:
        return
    for work in status.open:
        say((f"{'open':<15}", "bold cyan"), work.key, _since(work.since))
    for flight in status.in_flight:
        state = "interrupted; resolve it" if flight.interrupted else "may still be running"
        say((f"{'in flight':<15}", "bold red"), flight.key, _since(flight.since), f" ({state})")


def report(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="The loop to report on. Defaults to all loops."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Start from this time, or an age such as 7d.")
    ] = None,
    runs: Annotated[
        int,
        typer.Option(
            min=1,
            help="The minimum number of runs before flagging a loop that never or always acts.",
        ),
    ] = 10,
    folder: Folder = DEFAULT_FOLDER,
    in_kafka: InKafka = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Flag a loop that never acts, always acts, or has acted twice. Exits 1 on any finding.

    Also lists open work and the entities that max_attempts dropped, which are not findings.
    """
    where = folder, in_kafka, topology, bootstrap
    names = [name] if name else store_in(*where).names()
    if not names:
        raise LockgrooveError(f"there are no loops in {'Kafka' if in_kafka else folder}")
    reports = [loop_in(one, *where).report(since=since, runs=runs) for one in names]
    for found in reports:
        if as_json:
            write_json(found)
            continue
        figures = f": {counted(found.runs, 'run')}, {counted(found.acted, 'action')}"
        say((found.loop, "bold"), figures, "" if found.findings else (", healthy", "green"))
        for finding in found.findings:
            say("    ", (finding.kind, "bold yellow"), f": {finding.message}")
        for one in found.dropped:
            said = f"after {counted(one.attempts, 'attempt')}, last at {one.last_dropped}"
            say("    ", ("dropped", "bold"), f": {one.entity} {said}")
        for work in found.open:
            say("    ", ("open", "bold cyan"), f": {work.key}", _since(work.since))
        if found.unreadable_lines:
            warn(f"{counted(found.unreadable_lines, 'line')} of its log cannot be read")
    if any(found.findings for found in reports):
        raise typer.Exit(1)


def _since(time: str | None) -> str:
    return f" since {time}" if time else ""
