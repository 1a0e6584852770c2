"""`init` and `check`."""

import shlex
import sys
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from lockgroove.cli.options import DEFAULT_TOPOLOGY, FileArgument, Json, TopologyFile, read_topology
from lockgroove.cli.output import Part, counted, say, table, warn, write_json
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy import graph
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.topology import Topology
from lockgroove.text.files import write_new
from lockgroove.topology import parse_topology
from lockgroove.topology.checks import Problem, warnings


def init(
    file: FileArgument = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    name: Annotated[str, typer.Option(help="The prefix of its topics and groups.")] = "acme",
    as_json: Json = False,
) -> None:
    """Write a first topology, and beside it a JSON Schema for editors. It overwrites no file."""
    from lockgroove.topology import schema

    file = file or topology
    if file.is_dir():
        file /= DEFAULT_TOPOLOGY
    starter = files("lockgroove.topology").joinpath("starter.toml").read_text("utf-8")
    text = starter.replace('"acme"', '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"')
    parse_topology(text, "--name")
    write_new(file, text.encode())
    schema_file = file.parent / schema.FILE_NAME
    wrote = str(file)
    if not schema_file.exists():
        write_new(schema_file, schema.schema_text().encode())
        wrote += f", and {schema_file} for your editor"
    if as_json:
        write_json({"file": str(file), "name": name, "schema": str(schema_file)})
        return
    say(
        f"Wrote {wrote}. Replace the example wirings with your own, then run: ",
        (f"lockgroove check {shlex.quote(str(file))}", "bold"),
    )
    _say_if_schema_is_stale(file)


def _print_schema(asked: bool) -> None:
    if asked:
        from lockgroove.topology.schema import schema_text

        print(schema_text(), end="")
        raise typer.Exit


def check(
    file: FileArgument = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    as_json: Json = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 for a warning too.")] = False,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="Let the warnings about this key pass --strict."),
    ] = None,
    _: Annotated[
        bool,
        typer.Option(
            "--schema",
            callback=_print_schema,
            help="Print the JSON Schema of topology files, and check nothing.",
        ),
    ] = False,
) -> None:
    """Validate a topology, and draw its cycles. Exits 1 if it has errors."""
    if allow and not strict:
        raise typer.BadParameter("it needs --strict", param_hint="--allow")
    file = file or topology
    try:
        checked = read_topology(file)
    except LockgrooveError as error:
        if as_json:
            write_json({"ok": False, "errors": str(error).split("\n"), "warnings": []})
        raise
    cycles, doubts = graph.cycles(checked), list(warnings(checked))
    failing = [one for one in doubts if strict and one.key not in (allow or ())]
    for key in sorted(set(allow or ()) - {one.key for one in doubts}):
        warn(f"--allow {key} is not needed, as no warning is about that key")
    if as_json:
        write_json(
            {
                "ok": not failing,
                "errors": [f"{file}: {key}: {said}" for key, said in failing],
                "warnings": [f"{key}: {said}" for key, said in doubts],
                "name": checked.name,
                "version_needed": checked.version_needed,
                "wirings": list(checked.wirings),
                "cycles": [[edge._asdict() for edge in cycle] for cycle in cycles],
            }
        )
    else:
        _report(checked, cycles, doubts)
        _say_if_schema_is_stale(file)
    if failing:
        sys.stdout.flush()
        keys = dict.fromkeys(one.key for one in failing)
        options = shlex.join(word for key in keys for word in ("--allow", key))
        raise LockgrooveError(
            f"{file} has {counted(len(failing), 'warning')}, which --strict refuses. "
            f"If that is as you intend, add: {options}"
        )
    if not as_json:
        wirings = counted(len(checked.wirings), "wiring")
        say(
            (f"{file} is valid", "green"), f": {wirings}, {counted(len(cycles), 'declared cycle')}."
        )


def _say_if_schema_is_stale(file: Path) -> None:
    from lockgroove.topology.schema import stale_schema_beside

    if stale := stale_schema_beside(file):
        say(
            f"{stale} is not this release's schema, so your editor may be wrong. Refresh it: ",
            (f"lockgroove check --schema > {shlex.quote(str(stale))}", "bold"),
        )


def _report(checked: Topology, cycles: list[graph.Cycle], doubts: list[Problem]) -> None:
    _list_wirings(Policy(checked))
    for cycle in cycles:
        say()
        say(("cycle  ", "bold"), graph.draw(cycle))
        for line in _what_stops(Policy(checked), cycle):
            say("       ", (line, "dim"))
    say()
    for key, said in doubts:
        say(("warning: ", "bold yellow"), f"{key}: {said}")
    if newer := checked.newer_keys():
        key, others = max(newer, key=newer.__getitem__), len(newer) - 1
        keys = f"{key} and {counted(others, 'other key')} need" if others else f"{key} needs"
        say(
            f"{keys} a deployment of version {newer[key]}; "
            "upgrade an older one with `lockgroove apply --upgrade`."
        )


def _list_wirings(policy: Policy) -> None:
    topology, columns = policy.topology, ["wiring", "kind", "owner", "rule", "raw topic"]
    columns += ["delivered to"] * topology.needs_outbox
    rows: list[list[Part]] = [
        [
            name,
            wiring.kind,
            wiring.owner,
            wiring.rule,
            topology.raw_topic(name) + " (claimed)" * (name in policy.claimed),
            (wiring.deliver_to or f"{topology.name}.delivered") + ", in order" * wiring.keeps_order,
        ]
        for name, wiring in topology.wirings.items()
    ]
    table(columns, [row[: len(columns)] for row in rows])


def _what_stops(policy: Policy, cycle: graph.Cycle) -> list[str]:
    refusable = [
        edge
        for edge in cycle
        if policy.wiring(edge.emitter).mode != "observe"
        and not policy.for_type(edge.type).rules.must_deliver
    ]
    if not refusable:
        return ["not bounded, as each of its events is must-deliver or only observed"]
    lines = [f"bounded by {', '.join(_bounds(policy, refusable))}"]
    # `repeats` counts one key, so it never fires on a lap that brings new data.
    repeats = [
        f"{counted(limit, 'repeat')} of {type}"
        for type in dict.fromkeys(edge.type for edge in refusable)
        if (limit := policy.for_type(type).rules.repeats) is not None
    ]
    if repeats:
        lines.append(f"only if the subject and the data recur, it stops after {', '.join(repeats)}")
    return lines


def _bounds(policy: Policy, edges: list[graph.Edge]) -> list[str]:
    bounds = [
        f"{counted(rounds, 'round')} of {edge.emitter}"
        for edge in edges
        if (rounds := policy.wiring(edge.emitter).rounds)
    ]
    budget = policy.topology.budget.model_dump(exclude_none=True, exclude={"rate"})
    bounds += [f"{name} {limit}" for name, limit in budget.items()]
    own = [name for name, wiring in policy.topology.wirings.items() if wiring.budget]
    bounds += [f"or the budget of {name}" for name in own]
    return bounds + ["its account"] * bool(policy.topology.account_budget)
