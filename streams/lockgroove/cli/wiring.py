"""`wiring`: kill switches."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    By,
    Json,
    TopologyFile,
    Why,
    deployment,
)
from lockgroove.cli.output import Part, counted, say, table, write_json
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.journal import SwitchChange
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP

if TYPE_CHECKING:
    from lockgroove.kafka.control import Controls

app = typer.Typer(no_args_is_help=True, help="List, stop and resume wirings.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The wiring.")]
_STYLES = {"running": "green", "stopped": "bold yellow", "tripped": "bold red"}


@app.command("list")
def list_wirings(
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    history: Annotated[bool, typer.Option("--history", help="Show every change.")] = False,
    as_json: Json = False,
) -> None:
    """Show whether each wiring is running or stopped, and who last changed that and why."""
    with deployment(topology, bootstrap) as controls:
        if history:
            rows = [_row(controls, change.wiring, change) for change in controls.switch_history]
        else:
            wirings = controls.policy.topology.wirings
            rows = [_row(controls, name, controls.switches.get(name)) for name in wirings]
    if as_json:
        write_json(rows)
        return
    columns = ["wiring", "kind", "owner", "state", "since", "by", "reason"]

    def cell(row: dict[str, Any], column: str) -> Part:
        return (row[column], _STYLES[row[column]]) if column == "state" else row[column] or ""

    table(columns, [[cell(row, column) for column in columns] for row in rows])


@app.command()
def stop(
    name: Name,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    why: Why = "",
    by: By = None,
    as_json: Json = False,
) -> None:
    """Stop one wiring. Its output is parked in suppressed-loop, except must-deliver events."""
    from lockgroove.kafka.control import current_user
    from lockgroove.kafka.switches import set_switch

    with deployment(topology, bootstrap) as controls:
        changed = set_switch(controls, name, stopped=True, by=by or current_user(), why=why)
        row = _row(controls, name, controls.switches.get(name))
    if as_json:
        write_json(row | {"changed": changed})
    else:
        say(f"{name} is stopped." if changed else f"{name} was already {row['state']}.")


@app.command()
def resume(
    name: Name,
    release: Annotated[
        bool, typer.Option("--release", help="Judge its parked events again, once each.")
    ] = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    why: Why = "",
    by: By = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long --release waits for a worker.")
    ] = 60,
    as_json: Json = False,
) -> None:
    """Resume one wiring, which clears its count of loops. It is safe to run again."""
    from lockgroove.kafka import switches
    from lockgroove.kafka.control import current_user

    with deployment(topology, bootstrap) as controls:
        changed = switches.set_switch(
            controls, name, stopped=False, by=by or current_user(), why=why
        )
        released, gone = switches.release(controls, name, timeout) if release else (0, 0)
        row = _row(controls, name, controls.switches.get(name))
    if as_json:
        write_json(row | {"changed": changed, "released": released, "no_longer_held": gone})
        return
    say(f"{name} is resumed." if changed else f"{name} was already running.")
    if release:
        say(f"{counted(released, 'parked event')} went back to the judge.")
    elif changed:
        say("Parked events stay parked; add --release to have them judged again.")
    if gone:
        say(
            (
                f"{counted(gone, 'other')} could not be released: past the journal's retention.",
                "bold yellow",
            )
        )


def _row(controls: "Controls", name: str, change: SwitchChange | None) -> dict[str, Any]:
    wiring, stopped = controls.policy.wiring(name), change is not None and change.stopped
    return {
        "wiring": name,
        "kind": wiring.kind,
        "owner": wiring.owner,
        "mode": wiring.mode,
        "stopped": stopped,
        "state": "tripped" if change and change.tripped else "stopped" if stopped else "running",
        "since": change and format_time(change.time),
        "by": change and change.by,
        "reason": change and change.why,
    }
