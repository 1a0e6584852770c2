"""`loop`: standing loops."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from lockgroove.cli.options import DEFAULT_TOPOLOGY, Bootstrap, Json, TopologyFile, read_topology
from lockgroove.cli.output import counted, fail, say, warn, write_json
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP
from lockgroove.text.files import decode_text, read_text

if TYPE_CHECKING:
    from lockgroove.jobs import Files, Kafka, Loop, Run

app = typer.Typer(no_args_is_help=True, help="Scheduled jobs that remember what they did.")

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

_FOLDER = Path(".agents/loops")


def _duration(meaning: str) -> Any:
    return typer.Option(metavar="DURATION", help=meaning)


def _store(folder: Path, in_kafka: bool, topology: Path, bootstrap: str) -> "Files | Kafka":
    from lockgroove.jobs import Files, Kafka

    return Kafka(read_topology(topology), bootstrap=bootstrap) if in_kafka else Files(folder)


def _loop(name: str, *where: Any, **options: Any) -> "Loop":
    from lockgroove.jobs import Loop

    return Loop(name, store=_store(*where), **options)


@app.command()
def run(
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
    timeout: Annotated[
        float | None,
        typer.Option(min=0, metavar="SECONDS", help="The time limit for each command."),
    ] = None,
    wait: Annotated[str, _duration("How long to wait for another run to finish.")] = "10s",
    note: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A note to add to the run log.")
    ] = None,
    emit: Annotated[
        tuple[str, str] | None,
        typer.Option(
            metavar="WIRING TYPE", help="Send each due item as an event from this source wiring."
        ),
    ] = None,
    folder: Folder = _FOLDER,
    in_kafka: InKafka = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Run COMMAND, with no shell, once for each item that is due. A first run acts on nothing.

    Exits 1 if an item failed or one is left in flight, and 75 if another run is still going.
    """
    from lockgroove.jobs import LoopBusyError, commands
    from lockgroove.runtime.app import App

    if bool(command) == bool(emit) and (emit or not dry_run):
        raise LockgrooveError("specify what to do with each item: either -- COMMAND or --emit")
    loop = _loop(
        name,
        *(folder, in_kafka, topology, bootstrap),
        cooldown=cooldown,
        max_attempts=max_attempts,
        window=window,
        cursor="id" if by_id else "time",
        wait=wait,
        source=emit and App(read_topology(topology), bootstrap=bootstrap).source(emit[0]),
    )
    try:
        with loop.run(since=since, dry_run=dry_run) as this:
            if note:
                this.note(note)
            if command and not dry_run:
                commands.require_program(command)
            for item in this.due(commands.parse_items(*_read(items)), limit=limit):
                # With --json, standard output holds the summary alone.
                stdout = sys.stderr.fileno() if as_json else None
                if emit:
                    data = item.json.encode()
                    this.emit(emit[1], data, subject=item.entity, content_type="application/json")
                elif trouble := commands.act_on(this, item, command or (), timeout, stdout):
                    warn(f"{item.id}: {trouble}")
    except LoopBusyError as error:
        fail(str(error), BUSY)
    _summarise(name, this, as_json=as_json)


@app.command()
def show(
    name: Name,
    key: Annotated[str | None, typer.Argument(metavar="[KEY]", help="An id or entity.")] = None,
    folder: Folder = _FOLDER,
    in_kafka: InKafka = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Show what a loop remembers. Keys are stored as hashes, so name one to look it up."""
    status = _loop(name, folder, in_kafka, topology, bootstrap).status(key)
    if as_json:
        write_json(status)
        return
    for field, value in msgspec.structs.asdict(status.key or status).items():
        if field != "key" and not isinstance(value, list):
            say((f"{field.replace('_', ' '):<15}", "bold"), "none" if value is None else str(value))
    for flight in () if status.key else status.in_flight:
        say((f"{'in flight':<15}", "bold red"), flight.key, f" since {flight.since or 'unknown'}")


@app.command()
def reset(
    name: Name,
    folder: Folder = _FOLDER,
    in_kafka: InKafka = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Clear the cursor and the handled set. Cooldowns and counters are kept."""
    loop = _loop(name, folder, in_kafka, topology, bootstrap)
    loop.reset()
    status = loop.status()
    kept = f"{counted(status.cooldowns, 'cooldown')} and {counted(status.counters, 'counter')}"
    write_json(status) if as_json else say(f"The next run of {name} is a first run. Kept {kept}.")


@app.command()
def resolve(
    name: Name,
    key: Annotated[str, typer.Argument(metavar="KEY", help="The id, or the key in `loop show`.")],
    acted: Annotated[
        bool | None,
        typer.Option(
            "--done/--retry",
            help=(
                "--done if the action happened; --retry if it did not, to make the item due again."
            ),
        ),
    ] = None,
    folder: Folder = _FOLDER,
    in_kafka: InKafka = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Resolve an action that a crash left in flight, once you know whether it happened."""
    if acted is None:
        raise typer.BadParameter("specify whether the action happened (--done) or not (--retry)")
    _loop(name, folder, in_kafka, topology, bootstrap).resolve(key, acted=acted)
    said = (
        f"{key} is marked as done."
        if acted
        else f"{key} will be retried when it is next listed or sent."
    )
    write_json({"loop": name, "key": key, "acted": acted}) if as_json else say(said)


@app.command()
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
    folder: Folder = _FOLDER,
    in_kafka: InKafka = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Flag a loop that never acts, always acts, or has acted twice. Exits 1 on any finding."""
    where = folder, in_kafka, topology, bootstrap
    names = [name] if name else _store(*where).names()
    if not names:
        raise LockgrooveError(f"there are no loops in {'Kafka' if in_kafka else folder}")
    reports = [_loop(one, *where).report(since=since, runs=runs) for one in names]
    for found in reports:
        if as_json:
            write_json(found)
            continue
        figures = f": {counted(found.runs, 'run')}, {counted(found.acted, 'action')}"
        say((found.loop, "bold"), figures, "" if found.findings else (", healthy", "green"))
        for finding in found.findings:
            say("    ", (finding.kind, "bold yellow"), f": {finding.message}")
        if found.unreadable_lines:
            warn(f"{counted(found.unreadable_lines, 'line')} of its log cannot be read")
    if any(found.findings for found in reports):
        raise typer.Exit(1)


def _read(items: Path) -> tuple[str, str]:
    if str(items) == "-":
        return decode_text(sys.stdin.buffer.read(), "standard input"), "standard input"
    return read_text(items), str(items)


def _summarise(name: str, run: "Run", *, as_json: bool) -> None:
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
            }
        )
    else:
        for item in run.would_act:
            say(f"would act on {item.id}")
        say(run.line)
    if run.lost_state:
        warn(f"{name} has acted before, but its state is missing, so its cooldowns are lost")
    for item in run.blocked:
        warn(f"{item.id} is waiting, because another action on its entity is in flight")
    for item in run.interrupted:
        warn(f"{item.id} was interrupted, and may or may not have been acted on")
    if run.in_flight:
        fail(
            f"these items were left in flight: {', '.join(run.in_flight)}. Check whether each "
            f"action happened, then run: lockgroove loop resolve {name} ID --done (or --retry)"
        )
    if run.failed:
        fail(f"{counted(run.failed, 'item')} failed and will be retried on the next run")
