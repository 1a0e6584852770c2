"""`recover`: the recovery authority."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from lockgroove.cli.grant import grant
from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    By,
    Json,
    Timeout,
    TopologyFile,
    Why,
    moment,
    open_recovery,
)
from lockgroove.cli.output import STYLES, fail, say, say_indented, table, warn, write_json
from lockgroove.cli.release import carry_out, release
from lockgroove.cli.scope import scope_of
from lockgroove.core.alarms import messages
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP
from lockgroove.core.model.phases import Phase
from lockgroove.core.model.releases import Released
from lockgroove.text.files import read_text, write_new

if TYPE_CHECKING:
    from lockgroove.recovery import Answer, Grant, JointGrant, RangeGrant, Status

app = typer.Typer(
    no_args_is_help=True,
    help="Admit one corrected attempt at a refused event, or release what was wrongly suppressed.",
)

Which = Annotated[
    str | None, typer.Argument(metavar="[WHICH]", help="A grant's file or id, or a refused event.")
]


@app.command("list")
def list_refusals(
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Start from this time, or an age such as 7d.")
    ] = None,
    wiring: Annotated[str | None, typer.Option(metavar="NAME", help="Only this wiring.")] = None,
    as_json: Json = False,
) -> None:
    """List the refusals that have evidence, which were released, and where any grant stands."""
    with open_recovery(topology, bootstrap) as recovery:
        phases = {one.event: one.phase for one in recovery.status() if one.phase}
        released, topology_now = recovery.released(), recovery.topology
        names = topology_now.names_of(topology_now.renames().get(wiring, wiring)) if wiring else ()
        rows = [
            {
                "time": format_time(one.time),
                "event": one.event,
                "root": one.root,
                "verdict": one.verdict,
                "reason": one.evidence.reason,
                "type": one.evidence.type,
                "wiring": one.evidence.wiring,
                "owner": one.owner,
                "recovery": Phase.RELEASED if one.event in released else phases.get(one.event),
                "released_as": (again := released.get(one.event)) and again.event,
                "released_verdict": again and _verdict(again),
            }
            for one in recovery.refusals(since=moment(since) if since else None, with_events=False)
            if not names or one.evidence.wiring in names
        ]
    rows.sort(key=lambda row: str(row["time"]))
    if as_json:
        write_json(rows)
    elif rows:
        table(list(rows[0]), [[cell or "" for cell in row.values()] for row in rows])
    else:
        say("No refusals.")


@app.command()
def show(
    event: Annotated[str, typer.Argument(metavar="EVENT", help="The refused event's id.")],
    payload: Annotated[
        Path | None,
        typer.Option(
            "--out",
            "--payload",
            metavar="FILE",
            help="Write the payload to this file, so that you can correct it.",
        ),
    ] = None,
    export: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write the refusal to this file, so that you can sign a grant offline.",
        ),
    ] = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Show a refusal's evidence. It never overwrites a file."""
    from lockgroove.recovery.artifacts import for_editing

    with open_recovery(topology, bootstrap) as recovery:
        refusal, released = recovery.refusal(event), recovery.released().get(event)
    if payload:
        write_new(payload, for_editing(refusal.payload or b""))
    if export:
        write_new(export, refusal.to_json().encode())
    if as_json:
        write_json(msgspec.Raw(msgspec.json.format(refusal.to_json(), indent=-1).encode()))
        return
    found = refusal.evidence
    figures = f" ({messages.figures(found)})" if found.limit else ""
    say((event, "bold"), f" {found.type} from {found.wiring} (owner: {refusal.owner})")
    say(
        (refusal.verdict, STYLES[refusal.verdict]),
        f": {found.reason}{figures}, at {format_time(refusal.time)}",
    )
    if released:
        say(f"It was released as {released.event}, which is {_verdict(released)}.")
    if refusal.is_a_call:
        say(f"It stands for a call of {found.wiring} with the {refusal.type} that ends this path.")
    if found.spending:
        say(messages.describe_spending(found.spending))
    for depth, hop in enumerate(found.path, found.depth - len(found.path)):
        say((f"{depth:>5} {hop.event} ", "dim"), f"{hop.type} [{hop.wiring}]")
    say((f"Evidence digest: {found.digest}", "dim"))
    for file in filter(None, (payload, export)):
        say(f"Wrote {file}.")


app.command()(grant)
app.command()(release)


@app.command()
def submit(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="GRANT", help="The file that `grant` wrote.")],
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    by: By = None,
    timeout: Timeout = 60,
    as_json: Json = False,
) -> None:
    """Submit a grant to the judge. Exits 0 only if this submission was admitted."""
    from lockgroove.recovery import RangeGrant

    signed, scope = _read_grant(file), scope_of(context)
    with open_recovery(topology, bootstrap) as recovery:
        if isinstance(signed, RangeGrant):
            carry_out(recovery, signed, by, timeout, scope, as_json=as_json)
        if others := recovery.overtaken_by(signed):
            other = others[0]
            said = f"grant {other.grant} has done the work of {other.event} since this was signed"
            if len(signed.parts) > 1:
                fail(f"{said}; sign a new one for what is left")
            warn(f"{said}, so it will be done again")
        answers = recovery.submit_parts(signed, by=by, timeout=timeout)
        first = answers[0].notice
        released = recovery.released().get(first.event or "") if first.output else None
    if len(answers) > 1:
        _report_parts(signed.id, answers, scope, as_json=as_json)
        return
    answer, notice = answers[0], answers[0].notice
    done = f"{notice.to} gets one attempt" if notice.to else f"the event is now {notice.output}"
    done += f", and is {_verdict(released)}" if released else ""
    _report(answer, "admitted", f"Admitted: {done}.", scope, as_json=as_json)


@app.command()
def revoke(
    context: typer.Context,
    which: Annotated[
        str, typer.Argument(metavar="GRANT", help="The grant's file, or its id if it was admitted.")
    ],
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    why: Why = "",
    by: By = None,
    timeout: Timeout = 60,
    as_json: Json = False,
) -> None:
    """Revoke a grant permanently, or close its open attempt. A started call is not undone."""
    target = _read_grant(Path(which)) if Path(which).is_file() else which
    with open_recovery(topology, bootstrap) as recovery:
        answer = recovery.revoke(target, reason=why, by=by, timeout=timeout)
    _report(answer, "revoked", "Revoked.", scope_of(context), as_json=as_json)


@app.command()
def status(
    which: Which = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Show who approved what, when and why, and what happened to each grant."""
    from lockgroove.recovery.status import status_json

    with open_recovery(topology, bootstrap) as recovery:
        found = recovery.status(_identify(which))
    if as_json:
        write_json([status_json(one) for one in found])
        return
    for one in found:
        _show_status(one)
    if not found:
        say("No grant has been submitted" + (f" for {which}." if which else "."))


@app.command()
def reconcile(
    which: Which = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = 30,
    as_json: Json = False,
) -> None:
    """After a crash, say where each attempt stands. Exits 1 if one still needs a worker.

    It waits for the workers to judge recorded output and enforce deadlines. It never calls a
    handler.
    """
    with open_recovery(topology, bootstrap) as recovery:
        findings = recovery.reconcile(_identify(which), timeout=timeout)
    rows: list[dict[str, Any]] = [
        {
            "grant": one.status.grant,
            "state": one.status.phase,
            "interrupted": one.row.interrupted,
            "reconciliation": one.row.reconciliation,
            "needs_worker": one.needs_worker,
        }
        for one in findings
    ]
    if as_json:
        write_json(rows)
    else:
        for row in rows:
            say((row["grant"], "bold"), " {state} ({interrupted}): {reconciliation}".format(**row))
        if not rows:
            say("No attempts.")
    if any(row["needs_worker"] for row in rows):
        fail("an attempt is waiting for a worker; start one, and it will finish by itself")


def _verdict(released: Released) -> str:
    return f"{released.verdict} ({released.reason})" if released.reason else released.verdict


def _read_grant(file: Path) -> "Grant | JointGrant | RangeGrant":
    from lockgroove.wire.grant_files import read_grant

    return read_grant(read_text(file), str(file))


def _identify(which: str | None) -> str | None:
    if which is None or (re.fullmatch(r"[a-z0-9-]+", which) and not Path(which).is_file()):
        return which
    return _read_grant(Path(which)).id


def _report(answer: "Answer", outcome: str, success: str, scope: str, *, as_json: bool) -> None:
    notice = answer.notice
    if as_json:
        about = {"grant": notice.grant, "attempt": notice.attempt, "output": notice.output}
        write_json({outcome: answer.ok, "reason": notice.denial} | about)
    if not answer.ok:
        fail(f"refused: {answer.why_not}")
    if not as_json:
        say(success, f" Follow it with: lockgroove recover status {notice.grant}{scope}")


def _report_parts(grant: str, answers: list["Answer"], scope: str, *, as_json: bool) -> None:
    refused = [one for one in answers if not one.ok]
    if as_json:
        parts = [
            {"event": notice.event, "attempt": notice.attempt, "reason": notice.denial}
            for (notice,) in answers
        ]
        reason = refused[0].notice.denial if refused else None
        write_json({"admitted": not refused, "reason": reason, "grant": grant, "parts": parts})
    else:
        for answer in refused:
            say(f"{answer.notice.event}: {answer.why_not}")
        admitted = f"Admitted {len(answers) - len(refused):,} of {len(answers):,} attempts."
        say(f"{admitted} Follow them with: lockgroove recover status {grant}{scope}")
    if refused:
        fail(f"refused: {refused[0].why_not}")


def _show_status(found: "Status") -> None:
    is_a_range = found.covered and found.phase is Phase.RELEASED
    say(
        (f"grant {found.grant or '(unreadable)'}", "bold"),
        f" for {found.covered or found.event or 'no single event'}: ",
        ("admitted" if is_a_range else found.phase or "refused", "bold"),
    )
    if is_a_range:
        say_indented("`lockgroove recover list` marks the events that it has released.")
    if approval := found.approval:
        say_indented(
            f"Approved by {approval.approver} at {format_time(approval.issued)}: {approval.reason}"
        )
        if approval.accept:
            then = ", ".join(approval.then) or "nobody"
            say_indented(f"Accepts {', '.join(approval.accept)}; {then} may continue.")
    for notice in found.history:
        said = [
            notice.phase or f"refused: {notice.denial}",
            notice.by and f"asked by {notice.by}",
            notice.why,
            notice.due and f"{notice.to} has until {format_time(notice.due)}",
            notice.output and f"see {notice.output}",
        ]
        say(
            "    ",
            (format_time(notice.time), "dim"),
            " ",
            "; ".join(str(one) for one in said if one),
        )
