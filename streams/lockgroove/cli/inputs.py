"""`input`: raw partitions that cannot be read."""

from typing import Annotated, Any

import typer

from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    By,
    Json,
    TopologyFile,
    deployment,
)
from lockgroove.cli.output import counted, say, say_indented, write_json
from lockgroove.core.alarms.inputs import describe, fix_for
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.inputs import InputRecord
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP
from lockgroove.core.policy.compiled import Policy

app = typer.Typer(
    no_args_is_help=True, help="See raw partitions that are paused, and accept a loss."
)


@app.command("list")
def list_inputs(
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Show each raw partition that cannot be read, with its fix, and each accepted loss."""
    from lockgroove.kafka.inputs import Inputs

    with (
        deployment(topology, bootstrap) as controls,
        Inputs(controls.cluster, controls.names) as inputs,
    ):
        inputs.sync()
        policy = controls.policy
        paused, accepted = inputs.paused(policy.topology), list(inputs.accepted.values())
    if as_json:
        rows = {"paused": paused, "accepted": accepted}
        write_json({name: [_row(one, policy) for one in found] for name, found in rows.items()})
        return
    for state in paused:
        assert state.trouble, "a paused partition has its trouble"
        row = _row(state, policy)
        say((state.trouble, "bold red"), f" {describe(state, state.trouble)}.")
        say_indented(f"Wiring {row['wiring']} (owner: {row['owner']}), since {row['time']}.")
        say_indented(f"Fix: {fix_for(state, state.trouble)}")
    if not paused:
        say(("No worker has paused a raw partition.", "green"))
    for loss in accepted:
        say(f"{format_time(loss.time)} {loss.accepted_by} accepted {_loss(loss)}: {loss.why}")


@app.command("accept-loss")
def accept_loss(
    topic: Annotated[str, typer.Argument(metavar="TOPIC", help="The raw topic.")],
    partition: Annotated[int, typer.Argument(metavar="PARTITION", min=0)],
    why: Annotated[
        str, typer.Option("--reason", "--why", metavar="TEXT", help="Why, for the record.")
    ],
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Give up the records that a partition is paused at, so that the workers read on.

    Only the deleted records, or the one unreadable batch, are skipped. They never get a verdict.
    Who accepted the loss, and why, is kept for good.
    """
    from lockgroove.kafka.control import current_user
    from lockgroove.kafka.inputs import Inputs

    with (
        deployment(topology, bootstrap) as controls,
        Inputs(controls.cluster, controls.names) as inputs,
    ):
        inputs.sync()
        loss = inputs.accept_loss((topic, partition), by=by or current_user(), why=why)
        row = _row(loss, controls.policy)
    if as_json:
        write_json(row)
    else:
        say(f"Accepted {_loss(loss)}. The workers read on from offset {loss.resume_at}.")


def _loss(loss: InputRecord) -> str:
    lost = abs((loss.resume_at or 0) - loss.offset)
    return f"the loss of {counted(lost, 'offset')} of {loss.place}, at offset {loss.offset}"


def _row(record: InputRecord, policy: Policy) -> dict[str, Any]:
    from lockgroove.wire.reports import with_times

    wiring = policy.topology.inputs().get(record.topic, "")
    return with_times(record, "time") | {"wiring": wiring, "owner": policy.wiring(wiring).owner}
