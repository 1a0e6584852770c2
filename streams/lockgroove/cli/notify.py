"""`notify`: run the notifier, see what it has not posted, and post alarms again."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    Json,
    TopologyFile,
    deployment,
    moment,
    read_topology,
)
from lockgroove.cli.output import counted, say, write_json
from lockgroove.cli.run import JsonLogs, stop_on_signals
from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP, Names

if TYPE_CHECKING:
    from lockgroove.notifier.stored import Unposted

_NEEDS_ATTENTION = 3

app = typer.Typer(subcommand_metavar="[COMMAND]")


@app.callback(invoke_without_command=True)
def _run_unless_told_otherwise(
    context: typer.Context,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    enable: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OWNER", help="Post to this owner's endpoint again, though it answered 410."
        ),
    ] = None,
    as_json: JsonLogs = False,
) -> None:
    """Post alarms to the webhooks in the topology's `[owners]`, until it is stopped."""
    if not context.invoked_subcommand:
        notify(topology, bootstrap, as_json, enable)
        return
    sources = (context.get_parameter_source(name) for name in context.params)
    if any(source and source.name == "COMMANDLINE" for source in sources):
        context.fail(f"put the options after `{context.invoked_subcommand}`")


def notify(
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: bool = False,
    enable: list[str] | None = None,
) -> None:
    from lockgroove.kafka.cluster import Cluster
    from lockgroove.notifier import courier
    from lockgroove.process.logs import configure_logging

    configure_logging(as_json=as_json)
    cluster = Cluster(bootstrap, role="notifier", verbose=True)
    courier.notify(cluster, read_topology(topology), stop_on_signals(), enable or ())


@app.command("list")
def list_unposted(
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Leave out older alarms that were set aside, as in 1d."),
    ] = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Show how each owner's endpoint is, and the alarms that it has not accepted.

    Exits 3 if an endpoint is failing or gone, or an alarm is set aside.
    """
    from lockgroove.notifier.audience import audiences
    from lockgroove.notifier.stored import unposted

    start, everyone = moment(since) if since else 0, audiences(read_topology(topology))
    with deployment(topology, bootstrap) as controls:
        owners = [unposted(controls.cluster, audience) for audience in everyone]
    for one in owners:
        one.set_aside[:] = (letter for letter in one.set_aside if letter.alarm.last_time >= start)
    rows = list(map(_row, owners))
    is_well = not any(one.trouble or one.set_aside for one in owners)
    if as_json:
        write_json({"ok": is_well, "owners": rows})
    else:
        _show(rows)
    if not is_well:
        raise typer.Exit(_NEEDS_ATTENTION)


@app.command()
def resend(
    owner: Annotated[str, typer.Argument(help="The name of an `[owners]` table.")],
    since: Annotated[
        str, typer.Option(metavar="TIME", help="From this time, or this long ago, as in 2h.")
    ],
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to this time.")] = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Post an owner's alarms of a time range now, whether or not they were accepted before.

    It needs the notifier's environment. Exits 1 unless every one is accepted.
    """
    from lockgroove.kafka.cluster import Cluster
    from lockgroove.kafka.control import Controls
    from lockgroove.notifier import resend as again
    from lockgroove.notifier.audience import Audience
    from lockgroove.notifier.stored import between
    from lockgroove.notifier.webhook import Webhook

    start, end = moment(since), moment(until) if until else None
    if end is not None and end < start:
        raise LockgrooveError("--until is before --since")
    wanted, cluster = read_topology(topology), Cluster(bootstrap, role="notifier")
    audience = Audience(wanted, owner)
    webhook = Webhook(owner, audience.contact)
    with Controls.of_deployment(cluster, Names(wanted.name)):
        alarms = between(cluster, audience, start, end)
    accepted = tried = 0
    for alarm, failure in again.resend(webhook, alarms):
        accepted, tried = accepted + (not failure), tried + 1
        row = _alarm_row(alarm, failure.why if failure else None)
        if as_json:
            write_json(row | {"accepted": not failure})
        else:
            _show_alarm(row)
    result = f"{accepted:,} of {counted(len(alarms), 'alarm')} accepted"
    if tried < len(alarms):
        rest = format_time(min(alarm.last_time for alarm in alarms[tried:]))
        result += f"; it stopped at that answer. For the rest, use --since {rest}"
    if accepted < len(alarms):
        raise LockgrooveError(result)
    if not as_json:
        say(f"{result}.")


def _row(found: "Unposted") -> dict[str, Any]:
    trouble, oldest = found.trouble, found.oldest_waiting
    return {
        "owner": found.owner,
        "endpoint": "ok" if not trouble else "gone" if trouble.is_gone else "failing",
        "why": trouble.why if trouble else None,
        "since": format_time(trouble.since) if trouble else None,
        "waiting": found.waiting,
        "oldest_waiting": format_time(oldest.last_time) if oldest else None,
        "set_aside": [_alarm_row(letter.alarm, letter.why) for letter in found.set_aside],
    }


def _alarm_row(alarm: Alarm, why: str | None) -> dict[str, Any]:
    shown = ("id", "revision", "kind", "wiring", "summary", "command")
    row = {name: getattr(alarm, name) for name in shown}
    return row | {"time": format_time(alarm.last_time), "why": why}


def _show(rows: list[dict[str, Any]]) -> None:
    from lockgroove.notifier.courier import how_to_enable

    for row in rows:
        state = f"{row['endpoint']} ({row['why']}) since {row['since']}"
        oldest = f", the oldest from {row['oldest_waiting']}" if row["waiting"] else ""
        say(
            (row["owner"], "bold"),
            ": ",
            (state, "bold red") if row["why"] else ("no failure", "green"),
            f"; {len(row['set_aside']):,} set aside; {row['waiting']:,} waiting{oldest}",
        )
        for alarm in row["set_aside"]:
            _show_alarm(alarm, "  ")
        if row["endpoint"] == "gone":
            say(f"  To post to it again, {how_to_enable(row['owner'])}")
    if any(row["set_aside"] for row in rows):
        say("What is set aside is retried for three days. Restart the notifier to try it all now.")


def _show_alarm(row: dict[str, Any], indent: str = "") -> None:
    ending = (row["why"], "bold red") if row["why"] else ("accepted", "green")
    say(indent, f"{row['time']}  {row['id']}  ", ending, f"  {row['summary']}")
