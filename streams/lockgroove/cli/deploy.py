"""`apply`."""

import json
import shlex
import sys
from base64 import b64decode
from collections.abc import Iterator
from hashlib import sha256
from importlib import metadata
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    By,
    FileArgument,
    Json,
    TopologyFile,
    Why,
    deployment,
    read_topology,
)
from lockgroove.cli.output import say, warn, write_json
from lockgroove.cli.scope import scope_of
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP
from lockgroove.core.policy.versions import NEWEST

if TYPE_CHECKING:
    from lockgroove.operations.upgrade import Program, UpgradePlan

_DRIFTED = 3
"""1 is an error, and 2 a mistake in the arguments."""


def apply(
    context: typer.Context,
    file: FileArgument = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what would change.")
    ] = False,
    upgrade: Annotated[
        bool,
        typer.Option(
            "--upgrade",
            help="Also upgrade the deployment to the newest version. This cannot be undone.",
        ),
    ] = False,
    yes: Annotated[
        bool,
        typer.Option("--yes", help="Upgrade without asking, even if an older release is running."),
    ] = False,
    why: Why = "",
    by: By = None,
    as_json: Json = False,
    exit_code: Annotated[
        bool,
        typer.Option("--exit-code", help="With --dry-run, exit 3 if the deployment differs."),
    ] = False,
    abandon: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WIRING", help="Drop this wiring, though it is stopped or has parked events."
        ),
    ] = None,
) -> None:
    """Make a topology the policy of the running deployment, through the journal.

    No worker needs a restart. Raising a limit does not reopen a budget that is already exhausted.

    `--upgrade` first says what will change and what must run this release. At a terminal it then
    asks before it goes on.
    """
    from lockgroove.kafka import policies
    from lockgroove.kafka.control import current_user
    from lockgroove.operations.drift import (
        check_existing_topics,
        drifted_settings,
        topics_to_create,
    )
    from lockgroove.operations.upgrade import plan_upgrade
    from lockgroove.process.logs import configure_logging

    if exit_code and not dry_run:
        raise typer.BadParameter("it needs --dry-run", param_hint="--exit-code")
    configure_logging()
    wanted = read_topology(file or topology)
    with deployment(file or topology, bootstrap) as controls:
        before = json.loads(controls.policy.topology.document(), object_hook=_in_brief)
        effective = wanted.as_of(NEWEST if upgrade else controls.policy.version)
        if effective is not wanted:
            warn("`prose` has no effect until the deployment is upgraded; see `apply --upgrade`")
        after = json.loads(effective.document(), object_hook=_in_brief)
        # A renamed wiring is compared with itself, and shows as a change of its `renamed_from`.
        renames = wanted.renames()
        before["wirings"] = {renames.get(old, old): one for old, one in before["wirings"].items()}
        changes = [*_differences(before, after), *_reorderings(before, after)]
        plan = plan_upgrade(controls) if upgrade else None
        if dry_run or plan:
            policies.check_change(controls, wanted, upgrade=upgrade, abandon=abandon or ())
        new_topics = topics_to_create(controls.cluster, wanted)
        if exit_code:
            check_existing_topics(controls.cluster, wanted)
        settings = [
            one._asdict()
            | {"problem": one.problem, "command": one.command(controls.cluster.bootstrap)}
            for one in drifted_settings(controls.cluster, controls.policy.topology, wanted)
        ]
        drift = bool(plan or new_topics or settings) or not controls.policy.follows(wanted)
        if not as_json:
            _show(plan, changes, new_topics)
        if plan and not (dry_run or yes):
            _refuse_if_older_running(plan)
            if not as_json and sys.stdin.isatty():
                _confirm()
        applied = not dry_run and policies.apply(
            controls,
            wanted,
            by=by or current_user(),
            why=why,
            upgrade=upgrade,
            abandon=abandon or (),
        )
        number, version = controls.latest.number, controls.policy.version.number
    if as_json:
        result = {"applied": applied, "policy": number, "changes": changes}
        result |= {"version": version, "upgrade": plan, "drift": drift, "new_topics": new_topics}
        write_json(result | {"topic_settings": settings})
    else:
        same = "" if changes else ", and is the same as the file"
        in_force = f"Policy {number} is in force.", "green"
        say(in_force if applied else f"Policy {number} stays in force{same}.")
        named = f" {shlex.quote(str(file))}" if file else ""
        _say_version(version, upgrade, named + scope_of(context))
        _show_settings(settings)
    if exit_code and drift:
        raise typer.Exit(_DRIFTED)


def _show_settings(settings: list[dict[str, str]]) -> None:
    if settings:
        say(("These topic settings differ, and `apply` does not restore them:", "bold yellow"))
    for one in settings:
        say(one["problem"])
        say((f"  $ {one['command']}", "cyan"))


def _say_version(version: int, upgrade: bool, scope: str) -> None:
    if version < NEWEST.number:
        hint = "" if upgrade else f"; see `lockgroove apply --upgrade --dry-run{scope}`"
        say(f"The deployment stays at version {version}; the newest is {NEWEST.number}{hint}.")
    elif upgrade:
        say(f"The deployment is at version {version}, which is the newest.")


def _show(plan: "UpgradePlan | None", changes: list[dict[str, Any]], new_topics: list[str]) -> None:
    if plan:
        say((f"An upgrade from version {plan.current} to {plan.newest} cannot be undone.", "bold"))
        say("What changes:")
        for one in plan.changes:
            say("  - ", one)
        release = f"release {metadata.version('lockgroove')}"
        say(f"Install {release} on these first (older releases will stop, without losing data):")
        for program in plan.must_upgrade:
            owner = f" (owner: {program.owner})" if program.owner else ""
            say("  - ", program.name, owner, _running(program))
        say("Producers, the gateway and other consumers of the verdict topics need no new release.")
        say()
    for change in changes:
        old, new = (json.dumps(change[side], ensure_ascii=False) for side in ("from", "to"))
        say((change["key"], "bold"), f": {old} -> {new}")
    for topic in new_topics:
        say((topic, "bold"), ": a topic to create")
    sys.stdout.flush()


def _confirm() -> None:
    if not typer.confirm("Is everything listed above running this release?"):
        raise LockgrooveError("the upgrade was not confirmed, so nothing has changed")


def _refuse_if_older_running(plan: "UpgradePlan") -> None:
    if hosts := [host for program in plan.must_upgrade for host in program.older_hosts]:
        raise LockgrooveError(
            f"an older release is still running at {_listed(hosts)}, so nothing has changed. "
            "Restart it on this release, or add --yes to upgrade anyway, which will stop it"
        )


def _running(program: "Program") -> str:
    hosts, older = program.hosts, program.older_hosts
    if not hosts:
        return "" if hosts is None else ": none running"
    behind = f"; {len(older)} on an older release, at {_listed(older)}" if older else ""
    return f": {len(hosts)} running, at {_listed(hosts)}{behind}"


def _listed(hosts: list[str]) -> str:
    return ", ".join(dict.fromkeys(hosts))


def _in_brief(table: dict[str, Any]) -> dict[str, Any]:
    """A descriptor set is shown by its file's hash."""
    if isinstance(encoded := table.get("descriptors_base64"), str):
        table["descriptors_base64"] = f"sha256:{sha256(b64decode(encoded)).hexdigest()[:16]}"
    return table


def _differences(old: Any, new: Any, key: str = "") -> Iterator[dict[str, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield {"key": key, "from": old, "to": new}


def _reorderings(old: Any, new: Any, key: str = "") -> Iterator[dict[str, Any]]:
    """Order is part of the policy: the first wiring whose `when` holds gets a record."""
    if isinstance(old, dict) and isinstance(new, dict):
        was, now = [name for name in old if name in new], [name for name in new if name in old]
        if was != now:
            yield {"key": f"{key} (order)", "from": was, "to": now}
        for name in was:
            yield from _reorderings(old[name], new[name], f"{key}.{name}".lstrip("."))
    elif isinstance(old, list) and old == new:
        for number, (one, other) in enumerate(zip(old, new, strict=True)):
            yield from _reorderings(one, other, f"{key}[{number}]")
