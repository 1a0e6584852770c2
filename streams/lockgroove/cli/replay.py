"""`replay`, `suggest` and `journal export`."""

import shlex
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from lockgroove.cli.endings import show_endings
from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    Json,
    TopologyFile,
    moment,
    read_topology,
)
from lockgroove.cli.output import counted, say, say_indented, write_json
from lockgroove.cli.recordings import Export, open_history, open_recording, progress_bar
from lockgroove.cli.scope import RECORDING, scope_of
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import EventId
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP
from lockgroove.text.files import read_text, write_new
from lockgroove.topology import parse_topology

if TYPE_CHECKING:
    from lockgroove.audit.replay import Replayed
    from lockgroove.audit.suggest import Suggestion
    from lockgroove.audit.whatif import WhatIf

journal = typer.Typer(
    no_args_is_help=True, help="Export the journal, to audit it without a broker."
)

When = Annotated[str | None, typer.Option(metavar="WHEN", help="A time, or an age such as 2h.")]

_EFFECTS = {
    "breaks-spiral": ("spirals_broken", "Spirals that it would break", "bold red"),
    "catches-loop": ("loops_caught", "Loops that it would newly catch", "bold green"),
    "stops-sooner": ("stopped_sooner", "Runaways that it would stop sooner", "bold"),
    "lets-through": ("let_through", "Refusals that it would let through", "bold"),
    "other": ("other", "Other verdicts that it would change", "bold"),
}
_SHOWN = 10


def replay(
    context: typer.Context,
    other: Annotated[
        Path | None, typer.Option("--what-if", metavar="FILE", help="Judge under this topology.")
    ] = None,
    since: When = None,
    until: When = None,
    lineage: Annotated[
        str | None, typer.Option(metavar="EVENT", help="Only this event's lineage.")
    ] = None,
    export: Export = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Judge the journal again, and compare with the verdict topics. Exits 1 on a mismatch.

    It needs no secret, and writes nothing. With --what-if it lists what another topology would
    change, and exits 0.
    """
    from lockgroove.audit.history import History
    from lockgroove.audit.replay import Range
    from lockgroove.audit.replay import replay as run
    from lockgroove.audit.whatif import what_if

    within = Range(moment(since) if since else None, moment(until) if until else None)
    if (within.since or 0) > (within.until or inf):
        raise typer.BadParameter("--since is later than --until")
    wanted, now = read_topology(other) if other else None, moment("now")
    with open_recording(export, topology, bootstrap) as recording, progress_bar("Replaying") as bar:
        if lineage:
            with History(recording, bar) as history:
                row = history.find(lineage)[0]
            within = within._replace(lineage=EventId("", row.home, row.root))
        tried = what_if(recording, [wanted], within, bar, released_at=now)[0] if wanted else None
        result = None if tried else run(recording, within, bar)
    if tried:
        write_json(_what_if_json(tried)) if as_json else _show_what_if(tried, scope_of(context))
    elif result:
        write_json(result) if as_json else _show_replay(result)
        raise typer.Exit(1 if result.mismatches else 0)


def suggest(
    context: typer.Context,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write the topology, with the proposals applied, to this file."
        ),
    ] = None,
    export: Export = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Propose topology changes based on refused events, each tested on the recorded traffic."""
    from lockgroove.audit.suggest import edited
    from lockgroove.audit.suggest import suggest as run

    original = read_text(topology) if out else ""
    with open_history(export, topology, bootstrap) as history, progress_bar("Trying") as bar:
        if out and not history.policy().follows(parse_topology(original, str(topology))):
            raise LockgrooveError(
                f"{topology} is not the policy in force. Proposals are tested against that "
                "policy, so applying the result would also make untested changes; see the "
                f"differences with `lockgroove apply --dry-run{scope_of(context)}`"
            )
        found = run(history, bar)
    safe, unsafe = [one for one in found if one.is_safe], [one for one in found if not one.is_safe]
    if out and safe:
        text = edited(original, [one.proposal for one in safe])
        parse_topology(text, str(out))
        write_new(out, text.encode())
    if as_json:
        withheld = [
            {"kind": one.proposal.kind, "name": one.proposal.name, **_counts(one.result)}
            for one in unsafe
        ]
        write_json({"suggestions": list(map(_suggestion_json, safe)), "withheld": withheld})
        return
    # Every line is TOML, so that the output can be pasted as it is.
    for proposal, result in safe:
        why = f"lockgroove why {proposal.example}{scope_of(context, RECORDING)}"
        say((f"# {proposal.name}: {proposal.reason} ({why}).", "dim"))
        say((f"# What if: {_in_brief(result)}.", "dim"))
        if doubt := _ended_by_themselves(result):
            say((f"# {doubt}", "bold yellow"))
        say_indented(proposal.toml(), "")
    for proposal, result in unsafe:
        say((f"# A change to {proposal.name} is withheld: {_in_brief(result)}.", "dim"))
    if not safe:
        say("# Nothing to suggest.")
    elif out:
        apply = f"lockgroove apply {shlex.quote(str(out))}{scope_of(context, ('bootstrap',))}"
        say(f"# Wrote {out}. Next: ", (apply, "bold"))


@journal.command("export")
def export_journal(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Write the journal, the verdicts and the recovery topic as Avro container files.

    They hold payloads and live tokens. Audit commands read them with --from DIR.
    """
    from lockgroove.audit.exports import export

    with open_recording(None, topology, bootstrap) as recording, progress_bar("Exporting") as bar:
        counts = export(recording, folder, bar)
    if as_json:
        write_json({"folder": str(folder), "files": counts})
        return
    for name, count in counts.items():
        say(f"{folder / name}: {counted(count, 'record')}")


def _show_replay(result: "Replayed") -> None:
    for finding in result.findings:
        say((finding.kind, "bold red"), f" {finding.event or 'record'}: {finding.detail}")
    say(
        f"{counted(result.records, 'journal record')}: {result.matched:,} matched, ",
        (f"{result.mismatches:,} mismatched", "bold red" if result.mismatches else "green"),
        f", {result.incomplete:,} incomplete",
        f", {result.pending:,} not judged yet" if result.pending else "",
    )
    if result.answers:
        say(f"Permits and halts: {result.answers:,} matched")
    if result.deliveries:
        found = result.deliveries.get
        say(
            f"In the `deliver_to` topics: {found('matched', 0):,} matched",
            f", {found('pending'):,} on their way" if found("pending") else "",
            f", {found('gone'):,} since compacted or deleted" if found("gone") else "",
        )
    if not (result.matched or result.mismatches or result.incomplete):
        say("There was no verdict to check.")
    if result.incomplete:
        say(
            "Incomplete verdicts depend on records that have been deleted, so they were not "
            "checked."
        )


def _counts(result: "WhatIf") -> dict[str, int]:
    effects = [change.effect for change in result.changes]
    return {key: effects.count(effect) for effect, (key, _, _) in _EFFECTS.items()}  # type: ignore[arg-type]


def _what_if_json(result: "WhatIf") -> dict[str, Any]:
    return _counts(result) | msgspec.structs.asdict(result)


def _suggestion_json(suggestion: "Suggestion") -> dict[str, Any]:
    proposal, result = suggestion
    return proposal._asdict() | {"toml": proposal.toml(), "what_if": _what_if_json(result)}


def _in_brief(result: "WhatIf") -> str:
    counts = _counts(result).items()
    return ", ".join(
        f"{key.replace('_', ' ')} {n:,}" for key, n in counts if n or key == "spirals_broken"
    )


def _ended_by_themselves(result: "WhatIf") -> str | None:
    count = sum(one.effect == "catches-loop" and not one.ran_away for one in result.changes)
    said = f"Check first: {count:,} of those loops had ended by themselves, or were still running."
    return said if count else None


def _show_what_if(result: "WhatIf", scope: str) -> None:
    for effect, (_, title, style) in _EFFECTS.items():
        changes = [one for one in result.changes if one.effect == effect and not one.released]
        if changes or effect in ("breaks-spiral", "catches-loop"):
            say((f"{title}: {len(changes):,}", style if changes else ""))
        for one in changes[:_SHOWN]:
            was, now = (
                f"{v} ({r})" if r else v
                for v, r in ((one.was, one.was_reason), (one.verdict, one.reason))
            )
            lost = (
                f"; {counted(one.unreached, 'later event')} would not happen"
                if one.unreached
                else ""
            )
            say_indented(
                f"{one.event} {one.type} [{one.wiring}, depth {one.depth}] {was} -> {now}{lost}"
            )
        if len(changes) > _SHOWN:
            say_indented(f"and {len(changes) - _SHOWN:,} more; --json lists all")
    if released := sum(one.released for one in result.changes):
        say(f"It would also have let through {counted(released, 'event')} since released.")
    if result.parked:
        say(("Parked events, if this topology is applied and they are then released:", "bold"))
        show_endings(result.parked, scope, since="TIME")
    if doubt := _ended_by_themselves(result):
        say((doubt, "bold yellow"))
    if result.unread:
        say(
            f"{counted(result.unread, 'event')} could not be tested, because the journal "
            "lacks what this `decode` or `split` would need; use `lockgroove simulate`."
        )
    if result.incomplete:
        say(
            f"{counted(result.incomplete, 'event')} could not be tested, because their root "
            "events have been deleted."
        )
