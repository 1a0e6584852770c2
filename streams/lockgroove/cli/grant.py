"""`recover grant`."""

import getpass
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    Json,
    TopologyFile,
    open_recovery,
)
from lockgroove.cli.output import say, write_json
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP
from lockgroove.text.files import read_bytes, read_text, write_new


def grant(
    event: Annotated[
        str, typer.Argument(metavar="EVENT", help="The refused event's id, or an exported refusal.")
    ],
    key: Annotated[Path, typer.Option(metavar="FILE", help="Your OpenSSH Ed25519 private key.")],
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why you approve this. Kept in the audit trail.")
    ],
    out: Annotated[Path, typer.Option(metavar="GRANT", help="The file to write.")],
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
        int, typer.Option(min=0, help="How many events the --then wirings may emit.")
    ] = 10,
    allow_tokens: Annotated[str | None, typer.Option(metavar="N")] = None,
    allow_cost: Annotated[str | None, typer.Option(metavar="N")] = None,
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

    A key's passphrase is asked for, or taken from LOCKGROOVE_KEY_PASSPHRASE.
    """
    from lockgroove.recovery import Allowance, Refusal, artifacts, load_key, sign
    from lockgroove.recovery.signing import doubts_about

    if Path(event).is_file():
        refusal, policy, earlier = Refusal.from_json(read_text(Path(event)), event), None, []
    else:
        with open_recovery(topology, bootstrap) as recovery:
            refusal, policy = recovery.refusal(event), recovery.topology
            earlier = [one.grant for one in recovery.status(event) if one.phase == "accepted"]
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
    doubts += [
        f"grant {one} for this event was already accepted, so another would repeat its work"
        for one in earlier
    ]
    if as_json:
        write_json(
            {"grant": signed.id, "file": str(out), "difference": difference, "warnings": doubts}
        )
        return
    for doubt in doubts:
        say(("warning: ", "bold yellow"), doubt)
    say(f"Wrote grant {signed.id}, valid until {format_time(terms.expires)}.")
    say("Next: ", (f"lockgroove recover submit {out}", "bold"))


def _passphrase() -> str:
    given = os.environ.get("LOCKGROOVE_KEY_PASSPHRASE")
    if given is not None:
        return given
    return (
        getpass.getpass("Passphrase: ")
        if sys.stdin.isatty()
        else sys.stdin.readline().rstrip("\r\n")
    )
