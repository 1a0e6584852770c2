"""The options that several commands share."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lockgroove.core.model.durations import parse_duration
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Topology
from lockgroove.text.times import parse_time
from lockgroove.topology import load_topology

if TYPE_CHECKING:
    from lockgroove.kafka.control import Controls
    from lockgroove.recovery import Recovery

DEFAULT_TOPOLOGY = Path("topology.toml")

TopologyFile = Annotated[
    Path,
    typer.Option("--topology", envvar="LOCKGROOVE_TOPOLOGY", metavar="FILE", help="The topology."),
]
Bootstrap = Annotated[
    str,
    typer.Option("--bootstrap", envvar="LOCKGROOVE_BOOTSTRAP", metavar="HOST:PORT", help="Kafka."),
]
Json = Annotated[bool, typer.Option("--json", help="Write JSON.")]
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


def deployment_options(context: typer.Context) -> list[str]:
    """Those that were typed. Pasted without them, a command would act on another deployment."""
    sources = {name: context.get_parameter_source(name) for name in ("topology", "bootstrap")}
    typed = (name for name, source in sources.items() if source and source.name == "COMMANDLINE")
    return [word for name in typed for word in (f"--{name}", str(context.params[name]))]


def read_topology(file: Path) -> Topology:
    if file == DEFAULT_TOPOLOGY and not file.exists():
        raise LockgrooveError(
            f"there is no {file} here; name one with --topology, or run `lockgroove init`"
        )
    return load_topology(file)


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
