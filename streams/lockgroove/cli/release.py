"""`recover release`."""

import shlex
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from lockgroove.cli.endings import all_delivered, endings_json, show_endings
from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    By,
    Json,
    Timeout,
    TopologyFile,
    ask_passphrase,
    deployment,
    moment,
    open_recovery,
)
from lockgroove.cli.output import counted, say, write_json
from lockgroove.cli.recordings import progress_bar
from lockgroove.cli.scope import scope_of
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.enums import Reason
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP
from lockgroove.text.files import write_new

if TYPE_CHECKING:
    from lockgroove.core.model.releases import ReleaseEnding, Suppressed
    from lockgroove.kafka.control import Controls
    from lockgroove.kafka.suppressed import InRange
    from lockgroove.recovery import RangeGrant, Recovery


def release(
    context: typer.Context,
    wiring: Annotated[
        str, typer.Argument(metavar="WIRING", help="The wiring whose events were suppressed.")
    ],
    since: Annotated[str, typer.Option(metavar="WHEN", help="A time, or an age such as 2h.")],
    until: Annotated[str, typer.Option(metavar="WHEN", help="A time, or an age.")] = "now",
    types: Annotated[
        list[str] | None,
        typer.Option("--type", metavar="TYPE", help="Only this type; `*` is any text."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say how each event would end. It needs no key.")
    ] = False,
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your OpenSSH Ed25519 private key.")
    ] = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why you approve this. Kept in the audit trail.")
    ] = "",
    out: Annotated[
        Path | None,
        typer.Option(metavar="GRANT", help="Only write the grant, for `recover submit`."),
    ] = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    by: By = None,
    timeout: Timeout = 60,
    as_json: Json = False,
) -> None:
    """Release all that a wiring had suppressed in a range of time, with one grant.

    Each event is judged again whole, and once, without the loop rule. Budgets still hold. Exits 1
    unless every event was delivered; a dry run exits 0.
    """
    from lockgroove.kafka.suppressed import in_range
    from lockgroove.kafka.switches import require_wiring
    from lockgroove.recovery import load_key, sign_range
    from lockgroove.recovery.ranges import require_ranges

    start, end = moment(since), min(moment(until), moment("now"))
    if start > end:
        raise typer.BadParameter("--since is later than --until, or is in the future")
    if not (dry_run or (key and reason.strip())):
        raise typer.BadParameter("give --key and --reason, or look first with --dry-run")
    scope = scope_of(context)
    with deployment(topology, bootstrap) as controls:
        require_wiring(controls, wiring)
        require_ranges(controls.policy.version)
        id = controls.latest.deployment
        if dry_run or key is None:
            found = in_range(controls, wiring, start, end, types or ())
            within = ["--since", format_time(start), "--until", format_time(end)]
            within += (word for one in types or () for word in ("--type", one))
            _show_dry_run(controls, wiring, found, shlex.join(within), scope, as_json=as_json)
            return
    private_key = load_key(key, ask_passphrase)
    grant = sign_range(
        id, wiring, private_key, since=start, until=end, reason=reason, types=types or ()
    )
    if out is None:
        with open_recovery(topology, bootstrap) as recovery:
            carry_out(recovery, grant, by, timeout, scope, as_json=as_json)
    write_new(out, grant.to_json().encode())
    if as_json:
        write_json({"grant": grant.id, "file": str(out)})
        return
    say(f"Wrote grant {grant.id}, valid until {format_time(grant.terms.expires)}.")
    say("Next: ", (f"lockgroove recover submit {shlex.quote(str(out))}{scope}", "bold"))


def carry_out(
    recovery: "Recovery",
    grant: "RangeGrant",
    by: str | None,
    timeout: float,
    scope: str,
    *,
    as_json: bool,
) -> NoReturn:
    endings = recovery.release(grant, by=by, timeout=timeout)
    if as_json:
        write_json({"admitted": True, "grant": grant.id} | endings_json(endings))
    elif endings:
        say(f"Grant {grant.id} covers {counted(len(endings), 'event')}. They ended like this:")
        show_endings(endings, scope)
    else:
        say(f"Grant {grant.id} covers no event that is still to be released.")
    raise typer.Exit(0 if all_delivered(endings) else 1)


def try_release(
    controls: "Controls", events: "list[Suppressed]", *, is_granted: bool
) -> "list[ReleaseEnding]":
    from lockgroove.audit.forecast import forecast
    from lockgroove.audit.live import LiveRecording

    recording = LiveRecording(controls.cluster, controls.names)
    with closing(recording), progress_bar("Trying") as bar:
        return forecast(recording, events, moment("now"), is_granted=is_granted, progress=bar)


def _show_dry_run(
    controls: "Controls", wiring: str, found: "InRange", within: str, scope: str, *, as_json: bool
) -> None:
    events, is_stopped = found.events, controls.is_stopped(wiring)
    endings = try_release(controls, events, is_granted=True)
    command = f"lockgroove recover release {wiring} {within}{scope} --key KEY --reason TEXT"
    if as_json:
        others: dict[str, Any] = {"already_released": found.released, "calls": found.calls}
        others |= {"elsewhere": found.elsewhere, "stopped": is_stopped, "command": command}
        write_json({"dry_run": True} | endings_json(endings) | others)
        return
    if events:
        first, last = format_time(events[0].time), format_time(events[-1].time)
        say(f"{wiring} had {counted(len(events), 'event')} suppressed, from {first} to {last}:")
        for (type, why), count in Counter((one.type, one.reason) for one in events).most_common(20):
            say(f"  {count:,} {type}, {'cut as loops' if why is Reason.LOOP else 'parked'}")
        say("A release would end like this:")
        show_endings(endings, scope)
    else:
        say(f"{wiring} has no suppressed event to release in that range.")
    if found.released:
        say(f"Left out: {found.released:,} released already.")
    if found.calls:
        say(f"Left out: {counted(found.calls, 'loop')} inside a call; see `recover grant`.")
    for other, count in found.elsewhere.items():
        say(f"It is responsible for {counted(count, 'loop')} cut at {other}. See those with:")
        say("    ", (f"lockgroove recover release {other} {within}{scope} --dry-run", "bold"))
    if not events:
        return
    if not controls.policy.topology.approvers:
        say("First add your public key to the topology's [approvers], and apply it.")
    if is_stopped:
        say("First: ", (f"lockgroove wiring resume {wiring}{scope}", "bold"))
    say("Nothing was changed. To release them: ", (command, "bold"))
