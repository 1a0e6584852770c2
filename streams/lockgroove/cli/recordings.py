"""What the audit commands share: where they read from, and a progress bar."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from lockgroove.cli.options import read_topology
from lockgroove.core.model.names import Names
from lockgroove.process.gc_tuning import tune_garbage_collector

if TYPE_CHECKING:
    from lockgroove.audit.history import History
    from lockgroove.audit.recording import Progress, Recording

Export = Annotated[
    Path | None,
    typer.Option("--from", "--journal", metavar="DIR", help="Read an export, with no broker."),
]


def open_recording(export: Path | None, topology: Path, bootstrap: str) -> "closing[Recording]":
    from lockgroove.audit.exports import ExportedRecording
    from lockgroove.audit.live import LiveRecording
    from lockgroove.kafka.cluster import Cluster

    tune_garbage_collector()
    if export:
        return closing(ExportedRecording(export))
    return closing(LiveRecording(Cluster(bootstrap), Names(read_topology(topology).name)))


@contextmanager
def open_history(export: Path | None, topology: Path, bootstrap: str) -> Iterator["History"]:
    from lockgroove.audit.history import History

    with open_recording(export, topology, bootstrap) as recording:
        with progress_bar("Indexing") as progress:
            history = History(recording, progress)
        with history:
            yield history


@contextmanager
def progress_bar(doing: str) -> Iterator["Progress | None"]:
    """On standard error, if that is a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield None
        return
    from rich.progress import Progress

    with Progress(console=console, transient=True) as bar:
        task = bar.add_task(doing, visible=False)
        yield lambda done, whole: bar.update(task, completed=done, total=whole, visible=True)
