"""`loop run`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lockgroove.cli.loop.options import (
    DEFAULT_FOLDER,
    Folder,
    InKafka,
    Name,
    Wait,
    exiting_if_busy,
    loop_in,
)
from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    Json,
    TopologyFile,
    read_input,
    read_topology,
    seconds_option,
)
from lockgroove.cli.output import counted, fail, say, warn, write_json
from lockgroove.cli.scope import LOOP_STATE, scope_of
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP

if TYPE_CHECKING:
    from lockgroove.jobs import Run


def _duration(meaning: str) -> Any:
    return typer.Option(metavar="DURATION", help=meaning)


def run(
    context: typer.Context,
    name: Name,
    items: Annotated[
        Path, typer.Option(metavar="FILE", help="JSON Lines with id, time and entity; - for stdin.")
    ],
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="-- COMMAND...",
            help="The command to run for each item. It gets the item on stdin.",
        ),
    ] = None,
    cooldown: Annotated[
        str | None, _duration("The minimum time between actions on the same entity.")
    ] = None,
    max_attempts: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="The maximum number of attempts per entity, including failed ones.",
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Backfill from this time. Requires a dry run first."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what is due.")] = False,
    window: Annotated[str, _duration("How long a handled item is remembered.")] = "30d",
    by_id: Annotated[
        bool, typer.Option("--by-id", help="Track position by item id instead of by time.")
    ] = False,
    limit: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The maximum number of items in this run."),
    ] = None,
    timeout: Annotated[float | None, seconds_option("The time limit for each command.")] = None,
    wait: Wait = "10s",
    note: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A note to add to the run log.")
    ] = None,
    emit: Annotated[
        tuple[str, str] | None,
        typer.Option(
            metavar="WIRING TYPE", help="Send each due item as an event from this source wiring."
        ),
    ] = None,
    folder: Folder = DEFAULT_FOLDER,
    in_kafka: InKafka = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
    stay_open: Annotated[
        bool,
        typer.Option("--open", help="Leave each item that is acted on open, until `loop close`."),
    ] = False,
    open_status: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=255,
            metavar="N",
            help="The exit status by which the command says that it acted, and its work is open.",
        ),
    ] = None,
) -> None:
    """Run COMMAND, with no shell, once for each item that is due. A first run acts on nothing.

    Exits 1 if an item failed or one is left in flight, and 75 if another run is still going.
    """
    from lockgroove.jobs import commands
    from lockgroove.runtime.app import App

    if bool(command) == bool(emit) and (emit or not dry_run):
        raise LockgrooveError("specify what to do with each item: either -- COMMAND or --emit")
    if emit and open_status:
        raise LockgrooveError("--open-status needs a command; with --emit, use --open")
    loop = loop_in(
        name,
        *(folder, in_kafka, topology, bootstrap),
        cooldown=cooldown,
        max_attempts=max_attempts,
        window=window,
        cursor="id" if by_id else "time",
        wait=wait,
        source=emit and App(read_topology(topology), bootstrap=bootstrap).source(emit[0]),
    )
    with exiting_if_busy(), loop.run(since=since, dry_run=dry_run) as this:
        if note:
            this.note(note)
        if command and not dry_run:
            commands.require_program(command)
        listed = commands.parse_items(*read_input(items))
        for item in this.due(listed, limit=limit, stay_open=stay_open):
            # With --json, standard output holds the summary alone.
            stdout = sys.stderr.fileno() if as_json else None
            if emit:
                data = item.json.encode()
                this.emit(emit[1], data, subject=item.entity, content_type="application/json")
            elif trouble := commands.act_on(
                this, item, command or (), timeout, stdout, open_status
            ):
                warn(f"{item.id}: {trouble}")
    _summarise(name, this, scope_of(context, LOOP_STATE), as_json=as_json)


def _summarise(name: str, run: "Run", scope: str, *, as_json: bool) -> None:
    if as_json:
        write_json(
            {
                "loop": name,
                "first_run": run.first,
                "checked": run.checked,
                "acted": run.acted,
                "failed": run.failed,
                "skipped": dict(run.skipped),
                "would_act": [item.id for item in run.would_act],
                "interrupted": [item.id for item in run.interrupted],
                "blocked": [item.id for item in run.blocked],
                "in_flight": run.in_flight,
                "opened": run.opened,
                "open": run.open_work,
                "held": [item.id for item in run.held],
                "dropped": [item.id for item in run.dropped],
            }
        )
    else:
        for item in run.would_act:
            say(f"would act on {item.id}")
        for item in run.held:
            say(f"{item.id} is waiting for open work to be closed")
        for item in run.dropped:
            say(f"{item.id} is dropped: {item.entity or item.id} has had all its attempts")
        say(run.line)
    if run.lost_state:
        warn(f"{name} has acted before, but its state is missing, so its cooldowns are lost")
    held = set(run.held)
    for item in run.blocked:
        if item not in held:
            warn(f"{item.id} is waiting, because another action on its entity is in flight")
    for item in run.interrupted:
        warn(f"{item.id} was interrupted, and may or may not have been acted on")
    if run.in_flight:
        fail(
            f"these items were left in flight: {', '.join(run.in_flight)}. Check whether each "
            f"action happened, then run: lockgroove loop resolve {name} ID{scope} --done "
            "(or --retry)"
        )
    if run.failed:
        fail(f"{counted(run.failed, 'item')} failed and will be retried on the next run")
