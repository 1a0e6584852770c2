"""The options that several commands share, and reading what they name."""

import getpass
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lockgroove.core.model.durations import SECOND, parse_duration
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Topology
from lockgroove.text.files import decode_text, read_text
from lockgroove.text.times import parse_time
from lockgroove.topology import load_topology

if TYPE_CHECKING:
    from lockgroove.kafka.control import Controls
    from lockgroove.recovery import Recovery

DEFAULT_TOPOLOGY = Path("topology.toml")


def seconds_option(purpose: str) -> Any:
    """A number of seconds, or a duration such as 5m."""
    return typer.Option(parser=_seconds, metavar="SECONDS|DURATION", help=purpose)


def _seconds(text: str | float) -> float:
    try:
        seconds = (
            parse_duration(str(text)) / SECOND if str(text)[-1:] in tuple("smhd") else float(text)
        )
    except ValueError:
        seconds = -1
    if not seconds >= 0:
        raise typer.BadParameter("write a number of seconds, or a duration such as 5m")
    return seconds


TopologyFile = Annotated[
    Path,
    typer.Option("--topology", envvar="LOCKGROOVE_TOPOLOGY", metavar="FILE", help="The topology."),
]
FileArgument = Annotated[
    Path | None,
    typer.Argument(metavar="[FILE]", help="The same as --topology.", show_default=False),
]
Bootstrap = Annotated[
    str,
    typer.Option("--bootstrap", envvar="LOCKGROOVE_BOOTSTRAP", metavar="HOST:PORT", help="Kafka."),
]
Json = Annotated[bool, typer.Option("--json", help="Write JSON.")]
JsonLogs = Annotated[bool, typer.Option("--json", help="Log as JSON lines.")]
Timeout = Annotated[float, seconds_option("How long to wait for a worker.")]
Why = Annotated[
    str,
    typer.Option(
        "--reason",
        "--why",
        metavar="TEXT",
        help="The reason for this change. Kept in the audit trail.",
    ),
]
By = Annotated[
    str | None,
    typer.Option(
        "--by", metavar="NAME", help="Who is making this change. Defaults to the current user."
    ),
]


def was_typed(context: typer.Context, name: str) -> bool:
    """Whether an option came from the command line, and not from a variable or its default."""
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def read_topology(file: Path) -> Topology:
    if file == DEFAULT_TOPOLOGY and not file.exists():
        raise LockgrooveError(
            f"there is no {file} here; name one with --topology, or run `lockgroove init`"
        )
    return load_topology(file)


def read_input(file: Path) -> tuple[str, str]:
    """The text, and what to call it in a message. `-` is standard input."""
    if str(file) == "-":
        return decode_text(sys.stdin.buffer.read(), "standard input"), "standard input"
    return read_text(file), str(file)


def ask_passphrase() -> str:
    given = os.environ.get("LOCKGROOVE_KEY_PASSPHRASE")
    if given is not None:
        return given
    return (
        getpass.getpass("Passphrase: ")
        if sys.stdin.isatty()
        else sys.stdin.readline().rstrip("\r\n")
    )


@contextmanager
def deployment(file: Path, bootstrap: str) -> Iterator["Controls"]:
    """The controls of the running deployment that the file names."""
    from lockgroove.kafka.cluster import Cluster
    from lockgroove.kafka.control import Controls

    with Controls.of_deployment(Cluster(bootstrap), Names(read_topology(file).name)) as controls:
        yield controls


def open_recovery(file: Path, bootstrap: str) -> "Recovery":
    from lockgroove.recovery import Recovery

    return Recovery(read_topology(file), bootstrap=bootstrap)


def moment(text: str) -> int:
    """A time, an age such as "10m", or "now"."""
    now = time.time_ns() // 1_000_000
    with suppress(ValueError):
        return max(now - parse_duration(text), 1)
    with suppress(ValueError):
        if not (text.isdecimal() and len(text) < 8):  # "10" is an age without its unit.
            return max(parse_time(text), 1)
    if text == "now":
        return now
    raise LockgrooveError(f"{text!r} is neither a time (2026-07-01T09:00:00Z) nor an age (10m)")
