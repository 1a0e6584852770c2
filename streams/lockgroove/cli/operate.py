"""`acls`, `topics`, `doctor` and `backfill`."""

from itertools import groupby
from typing import Annotated

import typer

from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    Json,
    TopologyFile,
    deployment,
    moment,
    read_topology,
)
from lockgroove.cli.output import counted, say, say_indented, write_json
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP

_LEVELS = {"ok": "green", "warning": "bold yellow", "error": "bold red"}


def acls(
    principal: Annotated[
        str,
        typer.Option(
            metavar="PATTERN",
            help=(
                "The principal for each role. Must contain {role}; {name} is the deployment's name."
            ),
        ),
    ] = "User:{name}-{role}",
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
    create: Annotated[
        bool,
        typer.Option(
            "--create/--no-create",
            help="Let the roles create topics. Without it, see `lockgroove topics`.",
        ),
    ] = True,
    on_exhausted: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WIRING",
            help="A wiring that has an `on_exhausted` hook. It may then read the whole journal.",
        ),
    ] = None,
    allow_destroy: Annotated[
        bool,
        typer.Option("--allow-destroy", help="Let the operator run `lockgroove destroy`."),
    ] = False,
) -> None:
    """Print, as a shell script, the ACLs that let each wiring write only its own raw topic.

    It changes nothing. The script passes its own arguments on to kafka-acls.sh.
    """
    import shlex

    from lockgroove.operations.acls import acls as needed
    from lockgroove.runtime.source import require_wiring

    if "{role}" not in principal:
        raise LockgrooveError(
            "--principal must contain {role}; otherwise every wiring could write as any other"
        )
    read = read_topology(topology)
    for wiring in on_exhausted or ():
        require_wiring(read, wiring, None)
    rules = needed(read, on_exhausted or (), allow_destroy=allow_destroy)
    rules.sort(key=lambda acl: acl.role)
    if not create:
        rules = [
            acl._replace(operations=tuple(one for one in acl.operations if one != "Create"))
            for acl in rules
        ]
    named = {
        acl.role: principal.replace("{name}", read.name).replace("{role}", acl.role)
        for acl in rules
    }
    if as_json:
        write_json([acl._asdict() | {"principal": named[acl.role]} for acl in rules])
        return
    program = f'kafka-acls.sh --bootstrap-server {shlex.quote(bootstrap)} "$@"'
    say("set -e")
    for role, own in groupby(rules, lambda acl: acl.role):
        say()
        say(f"# {role}")
        for acl in own:
            say(f"{program} {acl.arguments(named[role])}")


def topics(
    tuning: Annotated[
        bool,
        typer.Option(
            "--tuning/--no-tuning",
            help="Include the optional settings, which some managed clusters forbid.",
        ),
    ] = True,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Print, as a shell script, the topics to create where Lockgroove may not create its own.

    It changes nothing. The script passes its own arguments on to kafka-topics.sh.
    """
    import shlex

    from lockgroove.operations.provision import needed_topics

    needed = needed_topics(read_topology(topology))
    if as_json:
        write_json([topic._asdict() for topic in needed])
        return
    program = f'kafka-topics.sh --bootstrap-server {shlex.quote(bootstrap)} "$@"'
    say("set -e")
    for topic in needed:
        say(f"{program} {topic.arguments(tuned=tuning)}")


def doctor(
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Check the cluster and the deployment, and suggest fixes. Exits 1 on an error."""
    from lockgroove.kafka.cluster import Cluster
    from lockgroove.operations.doctor import ERROR, examine
    from lockgroove.process.logs import configure_logging

    configure_logging(quiet=True)
    findings = list(examine(Cluster(bootstrap), read_topology(topology)))
    healthy = all(finding.level != ERROR for finding in findings)
    if as_json:
        # Released programs read the fix from `mend`.
        rows = [finding._asdict() | {"fix": finding.mend} for finding in findings]
        write_json({"ok": healthy, "findings": rows})
    for level, check, message, fix in () if as_json else findings:
        say((f"{level:<8}", _LEVELS[level]), (check, "bold"), f": {message}" if message else "")
        if fix:
            say_indented(f"Fix: {fix}", " " * 8)
    raise typer.Exit(0 if healthy else 1)


def backfill(
    wiring: Annotated[
        str, typer.Argument(metavar="WIRING", help="A wiring that reads an existing `topic`.")
    ],
    since: Annotated[str, typer.Option(metavar="WHEN", help="A time, or an age such as 7d.")],
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Only count the records and preview their verdicts. Required before a real run.",
        ),
    ] = False,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Judge the records that a topic held before its wiring was added. None is judged twice."""
    from lockgroove.operations.backfill import Backfill

    with deployment(topology, bootstrap) as controls:
        job = Backfill(controls, wiring, moment(since))
        done = job.rehearse() if dry_run else job.run()
        is_ordered = controls.policy.wiring(wiring).keeps_order
    if as_json:
        write_json(done)
        return
    records = f"{counted(done.records, 'record')} of {done.topic}"
    say(
        f"{records} would go to the judge, and handlers would act on what is delivered."
        if dry_run
        else f"{records} went to the judge."
    )
    for outcome, count in done.verdicts.items():
        say_indented(f"{count:,} {outcome}")
    if is_ordered and done.records:
        warning = "They are delivered in the background, and may arrive after newer records."
        say((warning, "yellow"))
