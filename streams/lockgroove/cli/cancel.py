"""`cancel`."""

from typing import Annotated

import typer

from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    By,
    Json,
    Timeout,
    TopologyFile,
    open_recovery,
)
from lockgroove.cli.output import say, write_json
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP
from lockgroove.core.model.verdict import HaltKind


def cancel(
    event: Annotated[
        str,
        typer.Argument(
            metavar="EVENT", help="The id of any event of the lineage; see `lockgroove find`."
        ),
    ],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. Kept in the audit trail.")],
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    by: By = None,
    timeout: Timeout = 60,
    as_json: Json = False,
) -> None:
    """End one lineage for good. No further call starts in it, and only its pages are delivered."""
    with open_recovery(topology, bootstrap) as recovery:
        answer = recovery.cancel(event, reason=reason, by=by, timeout=timeout)
    changed = answer.kind is not HaltKind.ALREADY_CANCELLED
    if as_json:
        write_json({"root": answer.root, "changed": changed, "by": answer.by, "reason": answer.why})
    elif changed:
        say(f"Lineage {answer.root} is cancelled. Calls that are running are not interrupted.")
    else:
        say(f"Lineage {answer.root} was already cancelled, by {answer.by}: {answer.why}")
