"""`status`: the deployment on one screen, and an exit status for monitoring."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import typer

from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    Json,
    TopologyFile,
    deployment,
)
from lockgroove.cli.output import STYLES, Part, counted, fail, say, table, write_json
from lockgroove.cli.scope import scope_of
from lockgroove.core.model.durations import parse_duration
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP

_EXITS = {"ok": 0, "warning": 3, "critical": 4, "unreachable": 5}
_STYLES = STYLES | {"ok": "bold green"}
_ITEMS, _WIRINGS = 2, 6  # shown of each list, so that the worst day takes 52 lines

Row = Mapping[str, Any]


def _duration(text: str) -> int:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--max-wait") from None


def status(
    context: typer.Context,
    max_lag: Annotated[
        int, typer.Option(metavar="RECORDS", min=0, help="Warn if more are waiting.")
    ] = 100_000,
    max_wait: Annotated[
        str,
        typer.Option(metavar="DURATION", help="Warn if a record or an event has waited longer."),
    ] = "5m",
    exact: Annotated[
        bool, typer.Option("--exact", help="Read every verdict of the hour, however many.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Show every row, and not just one screen.")
    ] = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Show workers, lag, what is paused, stopped or open, and the last hour's verdicts.

    Exits with 0 if all is well, 3 on a warning, 4 if something is critical, and 5 if Kafka cannot
    be reached.
    """
    from lockgroove.audit.status.monitor import StatusMonitor
    from lockgroove.audit.status.problems import LagLimits
    from lockgroove.kafka.cluster import UnreachableError

    limits = LagLimits(max_lag, _duration(max_wait))
    try:
        with deployment(topology, bootstrap) as controls, StatusMonitor(controls, limits) as one:
            found = one.status(exact=exact)
    except UnreachableError as error:
        if as_json:
            write_json({"health": "unreachable", "error": str(error)})
        fail(str(error), _EXITS["unreachable"])
    scope = scope_of(context)
    found = _with_scope(found, scope)
    if as_json:
        write_json(found)
    else:
        show_status(found, everything=everything, scope=scope)
    raise typer.Exit(_EXITS[found["health"]])


def _with_scope(found: Row, scope: str) -> dict[str, Any]:
    """Each of our commands gets the options that name this deployment."""

    def scoped(row: Row) -> Row:
        if not (command := row["command"]).startswith("lockgroove "):
            return row
        fix = {"fix": row["fix"].replace(command, command + scope)} if "fix" in row else {}
        return {**row, **fix, "command": command + scope}

    lists = ("problems", "lost", "paused", "stopped", "alarms", "attempts")
    return {**found, **{name: list(map(scoped, found[name])) for name in lists}}


def show_status(found: Row, *, everything: bool = False, scope: str = "") -> None:
    def items(label: str, rows: list[Row], text_of: Callable[[Row], str]) -> None:
        _items(label, [(text_of(one), one["command"]) for one in rows], most, scope)

    health, most = found["health"], None if everything else _ITEMS
    say((found["deployment"], "bold"), ": ", (health, _STYLES[health]), f" at {found['time']}")
    for problem in found["problems"]:
        level: Part = (f"{problem['level']:<10}", _STYLES[problem["level"]])
        say(level, problem["summary"], (f"  $ {problem['command']}", "cyan"))
    say()
    _fact("Version", *_version(found, scope))
    _fact("Workers", _workers(found["workers"]))
    if found["handlers"]:
        _fact("Handlers", _handlers(found["handlers"], most))
    for handler in found["handlers"] or () if everything else ():
        _fact("", _handler(handler))
    _fact("Lag", _lag(found["lag"]))
    if found["lost"]:
        items("Lost", found["lost"], _lost)
    items("Paused", found["paused"], _paused)
    items("Stopped", found["stopped"], _stopped)
    items("Alarms", found["alarms"], _alarm)
    items("Attempts", found["attempts"], _attempt)
    say()
    _last_hour(found["last_hour"], None if everything else _WIRINGS, scope)


def _fact(label: str, *parts: Part) -> None:
    say((f"{label:<10}", "bold"), *parts)


def _items(label: str, items: Sequence[tuple[str, str]], most: int | None, scope: str) -> None:
    if not items:
        _fact(label, "none")
    for number, (text, command) in enumerate(items[:most]):
        _fact("" if number else label, text if most is None else _clipped(text))
        if command:
            _fact("", (f"  $ {command}", "cyan"))
    if left := len(items) - len(items[:most]):
        _fact("", f"and {left:,} more", (f"  $ lockgroove status --all{scope}", "cyan"))


def _clipped(text: str, width: int = 90) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def _version(found: Row, scope: str) -> list[Part]:
    said = f"{found['version']}, policy {found['policy']}, "
    said += counted(found["partitions"], "partition")
    if found["version"] == found["newest_version"]:
        return [said]
    newer = f"; the newest version is {found['newest_version']}"
    return [said + newer, (f"  $ lockgroove apply --upgrade --dry-run{scope}", "cyan")]


def _workers(workers: list[Row] | None) -> str:
    if workers is None:
        return "this cluster does not say"
    hosts = sorted({one["host"] for one in workers})
    where = ", ".join(hosts) if len(hosts) <= 3 else counted(len(hosts), "host")
    return f"{len(workers)}, on {where}" if workers else "none"


def _handlers(handlers: list[Row], most: int | None) -> str:
    said = f"{sum(one['processes'] > 0 for one in handlers)} of {len(handlers)} running"
    behind = sorted((one for one in handlers if one["behind"]), key=lambda one: -one["behind"])
    named = [f"{one['wiring']} {_figure(one['behind'], one['estimated'])}" for one in behind[:most]]
    if left := len(behind) - len(named):
        named.append(f"and {left:,} more")
    return f"{said}; events behind: {', '.join(named) or 'none'}"


def _handler(row: Row) -> str:
    said = f"{row['wiring']} ({row['owner']}): "
    said += f"{row['processes']} running" if row["processes"] else "not running; start its program"
    if row["behind"]:
        said += f"; {_figure(row['behind'], row['estimated'])} behind"
    waited = row["wait_seconds"]
    return said if waited is None else f"{said}; the oldest has waited {waited:,} s"


def _lost(row: Row) -> str:
    offsets = f"offsets {row['first_offset']} to {row['last_offset']}"
    reader = row["handler"] or "the workers"
    return f"{row['topic']} partition {row['partition']}, {offsets}, unread by {reader}"


def _lag(lag: Row) -> str:
    if not lag["records"]:
        return "none" if lag["stages"] else "this cluster does not say"
    stages = (
        f"{one['stage']} {_figure(one['records'], one['estimated'])}"
        for one in lag["stages"]
        if one["records"]
    )
    said = f"{'~' * lag['estimated']}{counted(lag['records'], 'record')} ({', '.join(stages)})"
    waited = lag["wait_seconds"]
    return said if waited is None else f"{said}; the oldest has waited {waited:,} s"


def _paused(row: Row) -> str:
    return f"{row['place']}: {row['trouble']} since {_when(row['since'])} ({row['owner']})"


def _stopped(row: Row) -> str:
    said = f"{row['wiring']} ({row['owner']}), {row['state']} at {_when(row['since'])}"
    said += f" by {row['by']}" * (row["state"] == "stopped")
    return f"{said}: {row['reason']}" if row["reason"] else said


def _alarm(row: Row) -> str:
    said = f"{'ended' if row['ended'] else row['severity']} {row['kind']}"
    return f"{said}, {row['count']:,}x: {row['summary']}"


def _attempt(row: Row) -> str:
    return f"{row['state']} for {row['to']}, approved by {row['approver']}, due {_when(row['due'])}"


def _when(time: str | None) -> str:
    return f"{time[:19]}Z" if time else "?"


def _figure(count: int, is_estimate: bool) -> str:
    return f"{'~' * is_estimate}{count:,}"


def _last_hour(hour: Row, most: int | None, scope: str) -> None:
    def rank(row: Row) -> tuple[int, int]:
        refused = sum(row["verdicts"].values()) - row["verdicts"][Ruling.DELIVERED]
        return -refused, -row["verdicts"][Ruling.DELIVERED]

    def cells(label: str, rows: list[Row]) -> list[Part]:
        totals = {name: sum(one["verdicts"][name] for one in rows) for name in hour["verdicts"]}
        return [label, *(_figure(n, name in hour["estimated"]) for name, n in totals.items())]

    ranked = sorted(hour["wirings"], key=rank)
    shown = ranked[:most] if len(ranked) > (most or 0) + 1 else ranked
    rows = [cells(one["wiring"], [one]) for one in shown]
    if others := ranked[len(shown) :]:
        rows.append(cells(f"({len(others):,} others)", others))
    table(["Last hour", *hour["verdicts"]], rows)
    if hour["estimated"]:
        say("~ is estimated from a sample", (f"  $ lockgroove status --exact{scope}", "cyan"))
