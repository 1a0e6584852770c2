"""`wiring`: kill switches."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from lockgroove.cli.endings import endings_json, show_endings
from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    By,
    Json,
    TopologyFile,
    Why,
    deployment,
    moment,
    seconds_option,
)
from lockgroove.cli.output import Part, counted, say, table, write_json
from lockgroove.cli.release import try_release
from lockgroove.cli.scope import scope_of
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.journal import SwitchChange
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP
from lockgroove.core.model.releases import Unjudged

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
    context: typer.Context,
    name: Name,
    release: Annotated[
        bool, typer.Option("--release", help="Judge its parked events again, once each.")
    ] = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    why: Why = "",
    by: By = None,
    timeout: Annotated[float, seconds_option("How long --release waits for a worker.")] = 60,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say how its parked events would end.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Resume one wiring, which clears its count of loops. It is safe to run again.

    With --release it says how each parked event ended, and what to do about the rest.
    """
    from lockgroove.kafka import switches
    from lockgroove.kafka.control import current_user
    from lockgroove.kafka.releases import release_parked
    from lockgroove.kafka.suppressed import parked_events

    started, changed = moment("1m"), False
    with deployment(topology, bootstrap) as controls:
        switches.require_wiring(controls, name)
        switch = controls.switches.get(name)
        if dry_run:
            parked = parked_events(controls, name)
            endings = try_release(controls, parked, is_granted=False)
            started = min((one.time for one in parked), default=started)
        else:
            by = by or current_user()
            changed = switches.set_switch(controls, name, stopped=False, by=by, why=why)
            endings = release_parked(controls, name, timeout) if release else []
            controls.sync()
        row = _row(controls, name, controls.switches.get(name))
    if as_json:
        gone = sum(one.outcome == Unjudged.GONE for one in endings)
        counts = {"released": 0 if dry_run else len(endings) - gone, "no_longer_held": gone}
        write_json(row | {"changed": changed, "dry_run": dry_run} | counts | endings_json(endings))
        return
    count, scope = counted(len(endings), "parked event"), scope_of(context)
    if dry_run:
        say(f"{name} stays {row['state']}. A release would judge {count}{':' if endings else '.'}")
    else:
        say(f"{name} is resumed." if changed else f"{name} was already running.")
        if release:
            say(f"{count} went back to the judge{':' if endings else '.'}")
        elif changed:
            say("Parked events stay parked; add --release to have them judged again.")
    show_endings(endings, scope, since=format_time(started))
    if switch and switch.tripped and controls.policy.version.grants_ranges:
        since = format_time(switch.time - controls.policy.topology.kill_switch.per)
        say("The events that were cut before it tripped are not parked. If they were no loops:")
        command = f"lockgroove recover release {name} --since {since} --dry-run{scope}"
        say("    ", (command, "bold"))
    if row["stopped"] and not dry_run:
        say((f"{name} is {row['state']} again: {row['reason']}", "bold red"))


def _row(controls: "Controls", name: str, change: SwitchChange | None) -> dict[str, Any]:
    wiring, stopped = controls.policy.wiring(name), change is not None and change.stopped
    return {
        "wiring": name,
        "kind": wiring.kind,
        "owner": wiring.owner,
        "mode": wiring.mode,
        "stopped": stopped,
        "state": change.state if change else "running",
        "since": change and format_time(change.time),
        "by": change and change.by,
        "reason": change and change.why,
    }
