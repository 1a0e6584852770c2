"""`destroy`: ends a deployment."""

import sys
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from lockgroove.cli.options import DEFAULT_TOPOLOGY, Bootstrap, Json, TopologyFile, read_topology
from lockgroove.cli.output import counted, say, say_indented, write_json
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP

if TYPE_CHECKING:
    from lockgroove.operations.destroy import Demolition

_MOST_ALIKE = 3


def destroy(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking.")] = False,
    keep_loops: Annotated[
        bool, typer.Option("--keep-loops", help="Keep the topics of standing loops and cooldowns.")
    ] = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """List the deployment's own topics and groups, and delete them once you confirm.

    It never deletes an adopted or `deliver_to` topic. If it is cut short, run it again.
    """
    from lockgroove.kafka.cluster import Cluster
    from lockgroove.operations.destroy import demolish, plan_demolition, require_stopped

    cluster, read = Cluster(bootstrap), read_topology(topology)
    plan, is_done = plan_demolition(cluster, read, keep_loops=keep_loops), False
    if not as_json:
        _show(plan, cluster.bootstrap)
    try:
        if dry_run or plan.id is None:
            return
        require_stopped(plan)
        if not yes:
            _confirm(plan, can_ask=not as_json and sys.stdin.isatty())
            # Anything may have happened while the question was open.
            now = plan_demolition(cluster, read, keep_loops=keep_loops)
            require_stopped(now)
            if (now.id, now.topics, now.groups) != (plan.id, plan.topics, plan.groups):
                raise LockgrooveError(
                    "the list has changed, so nothing was deleted; run this again"
                )
        demolish(cluster, plan)
        is_done = True
    finally:
        if as_json:
            write_json(msgspec.to_builtins(plan) | {"destroyed": is_done})
    if not as_json:
        _say_what_is_left(plan)


def _show(plan: "Demolition", bootstrap: str) -> None:
    if plan.id is None:
        say(f"Kafka at {bootstrap} has no deployment named {plan.deployment}: nothing to delete.")
    else:
        say("The deployment ", (plan.deployment, "bold"), f" (id {plan.id}) at {bootstrap}")
    _kept("topic", plan.kept_topics)
    _kept("group", plan.kept_groups)
    _to_delete("topic", dict.fromkeys(plan.topics, ""))
    running = {group: f"in use from {', '.join(hosts)}" for group, hosts in plan.running.items()}
    _to_delete("group", dict.fromkeys(plan.groups, "") | running)
    for warning in plan.warnings:
        say(("Warning: ", "bold yellow"), warning)


def _kept(noun: str, reasons: Mapping[str, str]) -> None:
    """A neighbour has dozens, so the first of many with one reason stands for the rest."""
    if reasons:
        say((f"To keep, {counted(len(reasons), noun)}:", "bold green"))
    for why, count in Counter(reasons.values()).items():
        names = [name for name in reasons if reasons[name] == why]
        for name in names if count <= _MOST_ALIKE else [f"{names[0]} and {count - 1:,} more"]:
            say_indented(f"{name}  ({why})")


def _to_delete(noun: str, remarks: Mapping[str, str]) -> None:
    if remarks:
        say((f"To delete, {counted(len(remarks), noun)}:", "bold red"))
    for name, remark in remarks.items():
        say_indented(f"{name}  ({remark})" if remark else name)


def _confirm(plan: "Demolition", *, can_ask: bool) -> None:
    if not can_ask:
        raise LockgrooveError("nothing was deleted; to delete without being asked, add --yes")
    question = f"This cannot be undone. Type {plan.deployment} to delete it"
    if typer.prompt(question, default="", show_default=False).strip() != plan.deployment:
        raise LockgrooveError("that is not the deployment's name, so nothing was deleted")


def _say_what_is_left(plan: "Demolition") -> None:
    say(f"Deleted {counted(len(plan.topics), 'topic')} and {counted(len(plan.groups), 'group')}.")
    say("These are left for you to remove:")
    for left in (
        f"the folder {plan.deployment} in each worker's --data-dir",
        f"the files {plan.id}.* in the audit's index folder, wherever `why` or the console ran",
        "exports, grants and refusals saved as files, which hold payloads",
        "the files of standing loops, the ACLs, and any subjects in a Schema Registry",
    ):
        say_indented(left)
    say("A worker that is started with this topology creates a new, empty deployment.")
