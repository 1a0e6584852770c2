"""`recover grant`."""

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    Json,
    TopologyFile,
    ask_passphrase,
    open_recovery,
    read_topology,
)
from lockgroove.cli.output import counted, say, write_json
from lockgroove.cli.scope import scope_of
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP
from lockgroove.core.policy.topology import Topology
from lockgroove.text.files import read_bytes, read_text, write_new

if TYPE_CHECKING:
    from lockgroove.recovery import Grant, JointGrant, Refusal

_ALLOWANCE = "Defaults to what the lineage has left, or to its limit again if that ran short."


class _Found(NamedTuple):
    refusals: list["Refusal"]
    topology: Topology | None
    """The policy in force, or offline the topology file if there is one."""
    is_online: bool
    doubts: list[str]


def grant(
    context: typer.Context,
    events: Annotated[
        list[str],
        typer.Argument(
            metavar="EVENT...",
            help="The refused event's id, or an exported refusal; or several, of one lineage.",
        ),
    ],
    key: Annotated[Path, typer.Option(metavar="FILE", help="Your OpenSSH Ed25519 private key.")],
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why you approve this. Kept in the audit trail.")
    ],
    out: Annotated[Path, typer.Option(metavar="GRANT", help="The file to write.")],
    whole_lineage: Annotated[
        bool,
        typer.Option(
            "--whole-lineage",
            help="Every event or call of its lineage that a budget refused, or that failed, once "
            "each, unless it has an attempt that is open or accepted. EVENT may be the root.",
        ),
    ] = False,
    calls_only: Annotated[
        bool,
        typer.Option("--calls-only", help="With --whole-lineage, leave out the refused events."),
    ] = False,
    artifact: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The corrected payload, if it is to change.")
    ] = None,
    to: Annotated[
        str | None, typer.Option(metavar="WIRING", help="The handler wiring that gets the attempt.")
    ] = None,
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="TYPE", help="An output type that means the attempt succeeded."),
    ] = None,
    then: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WIRING",
            help="A wiring that may continue the lineage after the attempt succeeds.",
        ),
    ] = None,
    allow_events: Annotated[
        int | None,
        typer.Option(min=0, help="How many events may follow. The default is 10 for each EVENT."),
    ] = None,
    allow_tokens: Annotated[str | None, typer.Option(metavar="N", help=_ALLOWANCE)] = None,
    allow_cost: Annotated[str | None, typer.Option(metavar="N", help=_ALLOWANCE)] = None,
    release: Annotated[
        bool, typer.Option("--release", help="Deliver a wrongly suppressed or rejected event.")
    ] = False,
    type: Annotated[
        str | None, typer.Option(help="The event type. Defaults to the refused event's.")
    ] = None,
    content_type: Annotated[
        str | None, typer.Option(help="The content type. Defaults to the refused event's.")
    ] = None,
    expires: Annotated[
        str, typer.Option(help="How long the grant may wait for a handler to claim it.")
    ] = "24h",
    deadline: Annotated[
        str, typer.Option(help="How long the handler has to finish after claiming the grant.")
    ] = "15m",
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Sign a grant, and show how the payload changed. From an exported refusal it works offline.

    --to, --accept and --then default to the wiring's `recovery` table. A call that failed, or was
    not made, goes back to its own handler.

    A key's passphrase is asked for, or taken from LOCKGROOVE_KEY_PASSPHRASE.
    """
    from lockgroove.recovery import Allowance, artifacts, load_key, sign, sign_joint

    if calls_only and not whole_lineage:
        raise LockgrooveError("--calls-only needs --whole-lineage")
    found = _find(events, topology, bootstrap, whole_lineage=whole_lineage, calls_only=calls_only)
    refusal, count = found.refusals[0], len(found.refusals)
    corrected = refusal.payload
    if artifact and count > 1:
        raise LockgrooveError("--artifact corrects one event; sign a grant of its own for that")
    if artifact:
        corrected = artifacts.as_saved(
            read_bytes(artifact), content_type or refusal.content_type, str(artifact)
        )
    difference = artifacts.difference(refusal.payload, corrected)
    if not as_json:
        for line in difference or ["The payload is unchanged."]:
            say((line, {"+": "green", "-": "red"}.get(line[:1], "dim")))
    try:
        most_events = Allowance().events * count if allow_events is None else allow_events
        allowance = Allowance(most_events, allow_tokens, allow_cost)
    except ValueError as error:
        raise LockgrooveError(str(error)) from None
    terms: dict[str, Any] = {
        "reason": reason,
        "to": to,
        "accept": accept or (),
        "then": then,
        "allowance": allowance,
        "release": release,
        "type": type,
        "content_type": content_type,
        "expires": expires,
        "deadline": deadline,
        "topology": found.topology,
    }
    private_key = load_key(key, ask_passphrase)
    signed = (
        sign(refusal, private_key, artifact=corrected, **terms)
        if count == 1
        else sign_joint(found.refusals, private_key, **terms)
    )
    write_new(out, signed.to_json().encode())
    doubts = _doubts(signed, found)
    if as_json:
        write_json(
            {"grant": signed.id, "file": str(out), "difference": difference, "warnings": doubts}
        )
        return
    for doubt in doubts:
        say(("warning: ", "bold yellow"), doubt)
    first = signed.parts[0].terms
    if first.to:
        limits = zip(
            ("tokens", "cost"), (first.allowance.tokens, first.allowance.cost), strict=True
        )
        stated = "".join(f", {name} {limit}" for name, limit in limits if limit is not None)
        say(f"It allows {counted(count, 'attempt')}: events {first.allowance.events}{stated}.")
        if None in (first.allowance.tokens, first.allowance.cost):
            say(("Of tokens or cost not stated here, it allows what the lineage has left.", "dim"))
        targets = Counter(part.terms.to for part in signed.parts)
        say(f"Attempts by handler: {', '.join(f'{to} {n:,}' for to, n in targets.items())}.")
    say(f"Wrote grant {signed.id}, valid until {format_time(first.expires)}.")
    submit = f"lockgroove recover submit {shlex.quote(str(out))}{scope_of(context)}"
    say("Next: ", (submit, "bold"))


def _find(
    events: list[str], topology: Path, bootstrap: str, *, whole_lineage: bool, calls_only: bool
) -> _Found:
    from lockgroove.recovery import Refusal
    from lockgroove.recovery.outstanding import RefusedWork, is_short_of_budget_or_failed

    exported = {
        one: Refusal.from_json(read_text(Path(one)), one) for one in events if Path(one).is_file()
    }
    if exported.keys() == set(events) and not whole_lineage:
        known = read_topology(topology) if topology.is_file() else None
        return _Found(list(exported.values()), known, False, [])
    with open_recovery(topology, bootstrap) as recovery:
        kin: dict[str, Refusal] = {}
        if whole_lineage and events[0] not in exported:
            kin = {one.event: one for one in recovery.refusals(root=events[0])}
        chosen: list[Refusal] = []
        if not kin:  # Otherwise it names the root, which need not be a refusal itself.
            chosen = [exported.get(events[0]) or recovery.refusal(events[0])]
            takes_more = whole_lineage or len(events) > 1
            found = recovery.refusals(root=chosen[0].root, with_events=takes_more)
            kin = {one.event: one for one in found}
        chosen += (exported.get(one) or kin.get(one) or recovery.refusal(one) for one in events[1:])
        work = RefusedWork(kin.values(), recovery.status())
        if whole_lineage:
            extra = (
                one
                for one in chosen
                if not (one.event in kin and is_short_of_budget_or_failed(one))
            )
            chosen = [*extra, *work.outstanding()]
        refusals = {one.event: one for one in chosen if one.is_a_call or not calls_only}
        if not refusals:
            raise LockgrooveError(
                f"that lineage has no {'call' if calls_only else 'refusal'} left that a budget "
                "refused or that failed; for any others, see `lockgroove recover list`"
            )
        doubts = [
            f"grant {one.grant} for {one.event} was already accepted, so another would repeat its "
            "work"
            for one in work.accepted(refusals)
        ]
        return _Found(list(refusals.values()), recovery.topology, True, doubts)


def _doubts(signed: "Grant | JointGrant", found: _Found) -> list[str]:
    from lockgroove.recovery.signing import doubts_about, doubts_about_allowance

    policy = found.topology if found.is_online else None
    each = (doubt for part in signed.parts for doubt in doubts_about(part.terms, policy))
    whole = doubts_about_allowance(signed, found.topology) if found.topology else ()
    return [*dict.fromkeys(each), *whole, *found.doubts]
