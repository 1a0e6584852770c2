"""`notify`: run the notifier, see what it has not posted, and post alarms again."""

import math
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    Json,
    JsonLogs,
    TopologyFile,
    deployment,
    moment,
    read_topology,
    was_typed,
)
from lockgroove.cli.output import counted, say, warn, write_json
from lockgroove.cli.run import stop_on_signals
from lockgroove.cli.scope import typed_options
from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP, Names

if TYPE_CHECKING:
    from lockgroove.notifier.answers import PostFailure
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
    if any(was_typed(context, name) for name in context.params):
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
    context: typer.Context,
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
    is_well = all(row["endpoint"] == "ok" and not row["set_aside"] for row in rows)
    if as_json:
        write_json({"ok": is_well, "owners": rows})
    else:
        _show(rows, typed_options(context))
    if not is_well:
        raise typer.Exit(_NEEDS_ATTENTION)


@app.command()
def resend(
    owner: Annotated[str, typer.Argument(help="A wiring's owner, or an `[owners]` table.")],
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
    from lockgroove.notifier.audience import audience_of
    from lockgroove.notifier.stored import asked_to_wait_until, between
    from lockgroove.notifier.webhook import Webhook

    start, end = moment(since), moment(until) if until else None
    if end is not None and end < start:
        raise LockgrooveError("--until is before --since")
    wanted, cluster = read_topology(topology), Cluster(bootstrap, role="notifier")
    audience = audience_of(wanted, owner)
    webhook = Webhook(audience.owner, audience.contact)
    with Controls.of_deployment(cluster, Names(wanted.name)):
        alarms = between(cluster, audience, start, end)
        asked = asked_to_wait_until(cluster, audience, webhook.address_hash)
    alarms = [one for one in alarms if owner in (audience.owner, one.owner)]
    if alarms and asked > moment("now"):
        warn(f"the endpoint asked the notifier to wait until {format_time(asked)}; posting anyway")
    refused, tried = [], 0
    for alarm, failure in again.resend(webhook, alarms, _say_why_it_waits):
        refused += [alarm] if failure else []
        tried += 1
        row = _alarm_row(alarm, failure.why if failure else None)
        if as_json:
            write_json(row | {"accepted": not failure})
        else:
            _show_alarm(row)
    result = f"{tried - len(refused):,} of {counted(len(alarms), 'alarm')} accepted"
    if rest := refused + alarms[tried:]:
        result += "; it stopped at that answer" * (tried < len(alarms))
        oldest = format_time(min(alarm.last_time for alarm in rest))
        raise LockgrooveError(f"{result}. For the rest, use --since {oldest}")
    if not as_json:
        say(f"{result}.")


def _say_why_it_waits(failure: "PostFailure", seconds: float) -> None:
    warn(f"{failure.why}; trying again in {math.ceil(seconds)} s")


def _row(found: "Unposted") -> dict[str, Any]:
    trouble, oldest = found.trouble, found.oldest_waiting
    asked = trouble.not_before if trouble and not trouble.is_gone else 0
    trouble = None if trouble and trouble.only_waits else trouble
    return {
        "owner": found.owner,
        "endpoint": "ok" if not trouble else "gone" if trouble.is_gone else "failing",
        "why": trouble.why if trouble else None,
        "since": format_time(trouble.since) if trouble else None,
        "retry_after": format_time(asked) if asked > moment("now") else None,
        "waiting": found.waiting,
        "oldest_waiting": format_time(oldest.last_time) if oldest else None,
        "set_aside": [_alarm_row(letter.alarm, letter.why) for letter in found.set_aside],
    }


def _alarm_row(alarm: Alarm, why: str | None) -> dict[str, Any]:
    shown = ("id", "revision", "kind", "wiring", "summary", "command")
    row = {name: getattr(alarm, name) for name in shown}
    return row | {"time": format_time(alarm.last_time), "why": why}


def _show(rows: list[dict[str, Any]], options: list[str]) -> None:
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
        if row["retry_after"]:
            say(f"  It asked for no posts until {row['retry_after']}.")
        for alarm in row["set_aside"]:
            _show_alarm(alarm, "  ")
        if row["endpoint"] == "gone":
            say(f"  To post to it again, {how_to_enable(row['owner'], options)}")
    if any(row["set_aside"] for row in rows):
        say("What is set aside is retried for three days. Restart the notifier to try it all now.")


def _show_alarm(row: dict[str, Any], indent: str = "") -> None:
    ending = (row["why"], "bold red") if row["why"] else ("accepted", "green")
    say(indent, f"{row['time']}  {row['id']}  ", ending, f"  {row['summary']}")
