"""The `lockgroove` command. Commands are thin, and import what they need only when they run."""

import errno
import gc
import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from io import TextIOWrapper
from typing import Annotated

import typer

from lockgroove.cli import (
    cancel,
    deploy,
    destroy,
    inputs,
    loop,
    notify,
    operate,
    recover,
    replay,
    run,
    scan,
    simulate,
    status,
    tail,
    topology,
    why,
    wiring,
)
from lockgroove.cli.output import fail
from lockgroove.core.model.errors import LockgrooveError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _add(panel: str, *commands: Callable[..., None]) -> None:
    for command in commands:
        app.command(rich_help_panel=panel)(command)


_add("Design", scan.scan, topology.init, topology.check, simulate.simulate)
_add("Run", run.worker, run.gateway, run.broker)
_add("Operate", deploy.apply, operate.doctor, operate.acls, operate.topics, operate.backfill)
_add("Operate", cancel.cancel, destroy.destroy)
_add("Look", status.status)
_add("Look", tail.tail, why.why, why.lineage, why.find, replay.replay, replay.suggest, run.console)
app.add_typer(replay.journal, name="journal", rich_help_panel="Look")
app.add_typer(notify.app, name="notify", rich_help_panel="Run")
app.add_typer(loop.app, name="loop", rich_help_panel="Run")
app.add_typer(inputs.app, name="input", rich_help_panel="Operate")
app.add_typer(recover.app, name="recover", rich_help_panel="Operate")
app.add_typer(wiring.app, name="wiring", rich_help_panel="Operate")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"lockgroove {version('lockgroove')}")
        raise typer.Exit


@app.callback()
def lockgroove(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Break event loops and bound spirals, on Kafka."""


def main() -> None:
    gc.freeze()  # Searching what the imports made, above all at exit, takes a tenth of a second.
    if isinstance(sys.stdout, TextIOWrapper):  # A terminal may not have every character.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="lockgroove")
    except LockgrooveError as error:
        fail(str(error))
    except BrokenPipeError:  # as in `lockgroove tail | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        from confluent_kafka import KafkaException

        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            fail(f"cannot write: {error.strerror}")
        if not isinstance(error, KafkaException):
            raise
        fail(f"Kafka: {error.args[0].str()}")
