"""`apply`."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    By,
    Json,
    TopologyFile,
    Why,
    deployment,
    read_topology,
)
from lockgroove.cli.output import say, write_json
from lockgroove.cli.topology import FileArgument
from lockgroove.core.names import DEFAULT_BOOTSTRAP


def apply(
    file: FileArgument = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what would change.")
    ] = False,
    why: Why = "",
    by: By = None,
    as_json: Json = False,
) -> None:
    """Make a topology the policy of the running deployment, through the journal.

    No worker needs a restart. A raised limit reopens no budget that is already spent.
    """
    from lockgroove.kafka import policies
    from lockgroove.kafka.control import current_user
    from lockgroove.logs import configure_logging

    configure_logging()
    wanted = read_topology(file or topology)
    with deployment(file or topology, bootstrap) as controls:
        before = json.loads(controls.policy.topology.document())
        changes = list(_differences(before, json.loads(wanted.document())))
        if dry_run:
            policies.check_change(controls, wanted)
        applied = not dry_run and policies.apply(controls, wanted, by=by or current_user(), why=why)
        number = controls.latest.number
    if as_json:
        write_json({"applied": applied, "policy": number, "changes": changes})
        return
    for change in changes:
        old, new = (json.dumps(change[side], ensure_ascii=False) for side in ("from", "to"))
        say((change["key"], "bold"), f": {old} -> {new}")
    if applied:
        say((f"Policy {number} is in force.", "green"))
    else:
        say(f"Policy {number} stays in force{'' if changes else ', and is the same as the file'}.")


def _differences(old: Any, new: Any, key: str = "") -> Iterator[dict[str, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield {"key": key, "from": old, "to": new}
