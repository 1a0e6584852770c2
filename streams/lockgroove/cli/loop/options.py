"""What the `loop` commands share: naming a loop, and reaching its state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lockgroove.cli.options import read_topology
from lockgroove.cli.output import fail

if TYPE_CHECKING:
    from lockgroove.jobs import Files, Kafka, Loop

BUSY = 75  # EX_TEMPFAIL

Name = Annotated[
    str, typer.Argument(metavar="NAME", help="The loop's name, or with --kafka a wiring's name.")
]
Folder = Annotated[
    Path, typer.Option("--dir", envvar="LOCKGROOVE_LOOPS", metavar="DIR", help="The loops' files.")
]
InKafka = Annotated[
    bool, typer.Option("--kafka", help="Use state stored in Kafka instead of in files.")
]
Wait = Annotated[
    str, typer.Option(metavar="DURATION", help="How long to wait for another run to finish.")
]

DEFAULT_FOLDER = Path(".agents/loops")


def store_in(folder: Path, in_kafka: bool, topology: Path, bootstrap: str) -> "Files | Kafka":
    from lockgroove.jobs import Files, Kafka

    return Kafka(read_topology(topology), bootstrap=bootstrap) if in_kafka else Files(folder)


def loop_in(name: str, *where: Any, **options: Any) -> "Loop":
    from lockgroove.jobs import Loop

    return Loop(name, store=store_in(*where), **options)


@contextmanager
def exiting_if_busy() -> Iterator[None]:
    from lockgroove.jobs import LoopBusyError

    try:
        yield
    except LoopBusyError as error:
        fail(str(error), BUSY)
