"""`recover`: the recovery authority."""

import getpass
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    By,
    Json,
    TopologyFile,
    Why,
    moment,
    read_topology,
)
from lockgroove.cli.output import STYLES, fail, say, say_indented, table, write_json
from lockgroove.core import wording
from lockgroove.core.durations import format_time
from lockgroove.core.errors import LockgrooveError
from lockgroove.core.names import DEFAULT_BOOTSTRAP
from lockgroove.text import read_bytes, read_text, write_new

if TYPE_CHECKING:
    from lockgroove.recovery import Answer, Recovery, Status

app = typer.Typer(no_args_is_help=True, help="Admit one corrected attempt at a refused event.")

Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait for a worker.")]
Which = Annotated[
    str | None, typer.Argument(metavar="[WHICH]", help="A grant's file or id, or a refused event.")
]


def connect(topology: Path, bootstrap: str) -> "Recovery":
    from lockgroove.recovery import Recovery

    return Recovery(read_topology(topology), bootstrap=bootstrap)


@app.command("list")
def list_refusals(
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="A time, or an age.")] = None,
    wiring: Annotated[str | None, typer.Option(metavar="NAME", help="Only this wiring.")] = None,
    as_json: Json = False,
) -> None:
    """List the refusals that have evidence, and where each one's latest grant stands."""
    with connect(topology, bootstrap) as recovery:
        phases = {one.event: one.phase for one in recovery.status() if one.phase}
        rows = [
            {
                "time": format_time(one.time),
                "event": one.event,
                "verdict": one.verdict,
                "reason": one.evidence.reason,
                "type": one.evidence.type,
                "wiring": one.evidence.wiring,
                "owner": one.owner,
                "recovery": phases.get(one.event),
            }
            for one in recovery.refusals(since=moment(since) if since else None)
            if wiring in (None, one.evidence.wiring)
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
        typer.Option("--out", "--payload", metavar="FILE", help="Write its payload, to correct."),
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the refusal, to sign offline.")
    ] = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Show a refusal's evidence. It never overwrites a file."""
    from lockgroove.recovery.artifacts import for_editing

    with connect(topology, bootstrap) as recovery:
        refusal = recovery.refusal(event)
    if payload:
        write_new(payload, for_editing(refusal.payload or b""))
    if export:
        write_new(export, refusal.to_json().encode())
    if as_json:
        write_json(msgspec.Raw(msgspec.json.format(refusal.to_json(), indent=-1).encode()))
        return
    found = refusal.evidence
    figures = f" ({found.used} of {found.limit})" if found.limit else ""
    say((event, "bold"), f" {found.type} from {found.wiring} (owner: {refusal.owner})")
    say(
        (refusal.verdict, STYLES[refusal.verdict]),
        f": {found.reason}{figures}, at {format_time(refusal.time)}",
    )
    if found.spending:
        say(wording.describe_spending(found.spending))
    for depth, hop in enumerate(found.path, found.depth - len(found.path)):
        say((f"{depth:>5} {hop.event} ", "dim"), f"{hop.type} [{hop.wiring}]")
    say((f"Evidence digest: {found.digest}", "dim"))
    for file in filter(None, (payload, export)):
        say(f"Wrote {file}.")


@app.command()
def grant(
    event: Annotated[
        str, typer.Argument(metavar="EVENT", help="The refused event's id, or an exported refusal.")
    ],
    key: Annotated[Path, typer.Option(metavar="FILE", help="Your OpenSSH Ed25519 private key.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.")],
    out: Annotated[Path, typer.Option(metavar="GRANT", help="The file to write.")],
    artifact: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The corrected payload, if it is to change.")
    ] = None,
    to: Annotated[str | None, typer.Option(metavar="WIRING", help="Who gets the attempt.")] = None,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="TYPE", help="An output that means acceptance.")
    ] = None,
    then: Annotated[
        list[str] | None, typer.Option(metavar="WIRING", help="A wiring that may go on afterwards.")
    ] = None,
    allow_events: Annotated[int, typer.Option(min=0, help="The allowance of those wirings.")] = 10,
    allow_tokens: Annotated[str | None, typer.Option(metavar="N")] = None,
    allow_cost: Annotated[str | None, typer.Option(metavar="N")] = None,
    release: Annotated[
        bool, typer.Option("--release", help="Deliver a wrongly suppressed or rejected event.")
    ] = False,
    type: Annotated[str | None, typer.Option(help="If not the refused event's.")] = None,
    content_type: Annotated[str | None, typer.Option(help="If not the refused event's.")] = None,
    expires: Annotated[str, typer.Option(help="How long it may wait to be claimed.")] = "24h",
    deadline: Annotated[str, typer.Option(help="How long the handler has, once claimed.")] = "15m",
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Sign a grant, and show how the payload changed. From an exported refusal it works offline.

    A key's passphrase is asked for, or taken from LOCKGROOVE_KEY_PASSPHRASE.
    """
    from lockgroove.recovery import Allowance, Refusal, artifacts, load_key, sign
    from lockgroove.recovery.signing import doubts_about

    if Path(event).is_file():
        refusal, policy = Refusal.from_json(read_text(Path(event)), event), None
    else:
        with connect(topology, bootstrap) as recovery:
            refusal, policy = recovery.refusal(event), recovery.topology
    corrected = refusal.payload
    if artifact:
        corrected = artifacts.as_saved(
            read_bytes(artifact), content_type or refusal.content_type, str(artifact)
        )
    difference = artifacts.difference(refusal.payload, corrected)
    if not as_json:
        for line in difference or ["The payload is unchanged."]:
            say((line, {"+": "green", "-": "red"}.get(line[:1], "dim")))
    try:
        allowance = Allowance(allow_events, allow_tokens, allow_cost)
    except ValueError as error:
        raise LockgrooveError(str(error)) from None
    signed = sign(
        refusal,
        load_key(key, _passphrase),
        reason=reason,
        artifact=corrected,
        to=to,
        accept=accept or (),
        then=then or (),
        allowance=allowance,
        release=release,
        type=type,
        content_type=content_type,
        expires=expires,
        deadline=deadline,
    )
    write_new(out, signed.to_json().encode())
    terms, doubts = signed.terms, list(doubts_about(signed.terms, policy))
    if as_json:
        write_json(
            {"grant": signed.id, "file": str(out), "difference": difference, "warnings": doubts}
        )
        return
    for doubt in doubts:
        say(("warning: ", "bold yellow"), doubt)
    say(f"Wrote grant {signed.id}, good until {format_time(terms.expires)}.")
    say("Next: ", (f"lockgroove recover submit {out}", "bold"))


@app.command()
def submit(
    file: Annotated[Path, typer.Argument(metavar="GRANT", help="The file that `grant` wrote.")],
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    by: By = None,
    timeout: Timeout = 60,
    as_json: Json = False,
) -> None:
    """Put a grant to the judge. Exits 0 only if this very submission was admitted."""
    from lockgroove.recovery import Grant

    signed = Grant.from_json(read_text(file), str(file))
    with connect(topology, bootstrap) as recovery:
        answer = recovery.submit(signed, by=by, timeout=timeout)
    notice = answer.notice
    done = f"{notice.to} gets one attempt" if notice.to else f"the event is now {notice.output}"
    _report(answer, "admitted", f"Admitted: {done}.", as_json=as_json)


@app.command()
def revoke(
    which: Annotated[
        str, typer.Argument(metavar="GRANT", help="Its file, or an admitted one's id.")
    ],
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    why: Why = "",
    by: By = None,
    timeout: Timeout = 60,
    as_json: Json = False,
) -> None:
    """Bar a grant for good, or close its open attempt. A call that has begun is not undone."""
    from lockgroove.recovery import Grant

    target = Grant.from_json(read_text(Path(which)), which) if Path(which).is_file() else which
    with connect(topology, bootstrap) as recovery:
        answer = recovery.revoke(target, reason=why, by=by, timeout=timeout)
    _report(answer, "revoked", "Revoked.", as_json=as_json)


@app.command()
def status(
    which: Which = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Show who approved what, when and why, and all that became of it."""
    from lockgroove.recovery.status import status_json

    with connect(topology, bootstrap) as recovery:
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

    It waits for the workers to judge recorded output and to call deadlines. It never dispatches.
    """
    with connect(topology, bootstrap) as recovery:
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


def _identify(which: str | None) -> str | None:
    from lockgroove.recovery import Grant

    return (
        Grant.from_json(read_text(Path(which)), which).id
        if which and Path(which).is_file()
        else which
    )


def _passphrase() -> str:
    given = os.environ.get("LOCKGROOVE_KEY_PASSPHRASE")
    if given is not None:
        return given
    return (
        getpass.getpass("Passphrase: ")
        if sys.stdin.isatty()
        else sys.stdin.readline().rstrip("\r\n")
    )


def _report(answer: "Answer", outcome: str, success: str, *, as_json: bool) -> None:
    notice = answer.notice
    if as_json:
        about = {"grant": notice.grant, "attempt": notice.attempt, "output": notice.output}
        write_json({outcome: answer.ok, "reason": notice.denial} | about)
    if not answer.ok:
        fail(f"refused: {answer.why_not}")
    if not as_json:
        say(success, f" Follow it with: lockgroove recover status {notice.grant}")


def _show_status(found: "Status") -> None:
    say(
        (f"grant {found.grant or '(unreadable)'}", "bold"),
        f" for {found.event}: ",
        (found.phase or "refused", "bold"),
    )
    if approval := found.approval:
        say_indented(
            f"Approved by {approval.approver} at {format_time(approval.issued)}: {approval.reason}"
        )
        if approval.accept:
            then = ", ".join(approval.then) or "nobody"
            say_indented(f"Accepts {', '.join(approval.accept)}; {then} may go on.")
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
