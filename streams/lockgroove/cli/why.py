"""`why`, `lineage` and `find`."""

from decimal import Decimal
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from lockgroove.cli.describe import ruling
from lockgroove.cli.options import DEFAULT_TOPOLOGY, Bootstrap, Json, TopologyFile
from lockgroove.cli.output import STYLES, Part, counted, say, say_indented, warn, write_json
from lockgroove.cli.recordings import Export, open_history
from lockgroove.cli.scope import RECORDING, scope_of
from lockgroove.cli.trees import TreeRow, draw_tree
from lockgroove.core.alarms import messages
from lockgroove.core.model.amounts import NO_AMOUNTS, Amounts, format_amount
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.enums import ABOUT_A_CALL, LOOP_IN_CALL, SKIPPED_CALL, Reason, Ruling
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP
from lockgroove.core.model.turns import STALE_TURNS
from lockgroove.core.model.verdict import Halt
from lockgroove.text.display import abridged

if TYPE_CHECKING:
    from lockgroove.audit.history import History
    from lockgroove.audit.index import Row, Tally
    from lockgroove.audit.outline import OutlineNode
    from lockgroove.audit.spending import LineageSpending
    from lockgroove.audit.why import Story

Event = Annotated[
    str | None,
    typer.Argument(
        metavar="EVENT",
        help="An event id assigned by the worker, a producer's own id, or a subject.",
    ),
]
Id = Annotated[
    str | None, typer.Option("--id", metavar="ID", help="Look the event up by the producer's id.")
]
Subject = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Look the event up by its subject.")
]
Unfolded = Annotated[bool, typer.Option("--all", help="Do not fold long runs.")]

_WHAT_A_CALL_DID = {SKIPPED_CALL: "was not made.", LOOP_IN_CALL: "kept repeating these steps:"}


class Format(StrEnum):
    TREE = "tree"
    MERMAID = "mermaid"
    DOT = "dot"
    JSON = "json"


def why(
    context: typer.Context,
    event: Event = None,
    id: Id = None,
    subject: Subject = None,
    laps: Annotated[int, typer.Option(min=1, help="How many of the last laps to compare.")] = 12,
    data: Annotated[bool, typer.Option("--data", help="Show the payloads compared.")] = False,
    unfolded: Unfolded = False,
    export: Export = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Walk from the root to an event, and show what repeated or changed on the way."""
    from lockgroove.audit.why import tell

    name, by = _name(event, id, subject)
    with open_history(export, topology, bootstrap) as history:
        row = _the_one(history, name, by)
        story = tell(history, row, laps, name if history.stands_for_note(name, row) else None)
        scope = scope_of(context, RECORDING)
        _report(history, story, scope, data=data, unfolded=unfolded, as_json=as_json)


def _report(
    history: "History", story: "Story", scope: str, *, data: bool, unfolded: bool, as_json: bool
) -> None:
    from lockgroove.audit.why import story_json
    from lockgroove.wire.reports import payload_json

    payloads = {
        history.id(row.home, row.offset): payload_json(record)
        for row, (_, record) in sorted(story.read.items())
        if data
    }
    if as_json:
        write_json(story_json(history, story) | ({"payloads": payloads} if data else {}))
        return
    _tell(history, story, scope, unfolded=unfolded)
    for whose, payload in payloads.items():
        say((f"{whose} ", "dim"), msgspec.json.encode(payload).decode())


def lineage(
    event: Event = None,
    id: Id = None,
    subject: Subject = None,
    form: Annotated[Format, typer.Option("--format", help="JSON is never folded.")] = Format.TREE,
    unfolded: Unfolded = False,
    export: Export = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """Draw the whole lineage of a root, or of any event in it."""
    from lockgroove.audit import diagrams
    from lockgroove.audit.outline import outline

    name, by = _name(event, id, subject)
    with open_history(export, topology, bootstrap) as history:
        found = _the_one(history, name, by)
        rows = history.index.lineage(found.home, found.root)
        if as_json or form is Format.JSON:
            root = history.id(found.home, found.root)
            write_json({"root": root, "events": list(map(history.describe, rows))})
            return
        trees = outline(rows, found, folded=not unfolded)
        if form is Format.TREE:
            _draw(history, trees, {})
            refused = sum(row.verdict in STYLES and row.verdict != Ruling.DELIVERED for row in rows)
            say(f"{counted(len(rows), 'event')}, {refused:,} refused")
            return
    print("\n".join((diagrams.dot if form is Format.DOT else diagrams.mermaid)(trees)))


def find(
    event: Event = None,
    id: Id = None,
    subject: Subject = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="The latest N.")] = 50,
    export: Export = None,
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    as_json: Json = False,
) -> None:
    """List the events that have a producer's id or a subject."""
    name, by = _name(event, id, subject)
    with open_history(export, topology, bootstrap) as history:
        for row in reversed(history.find(name, by, limit)):
            if as_json:
                write_json(history.describe(row))
            else:
                say((f"{format_time(row.time)} ", "dim"), *_line(history, row))


def _name(event: str | None, id: str | None, subject: str | None) -> tuple[str, str | None]:
    given = [(name, by) for name, by in ((event, None), (id, "id"), (subject, "subject")) if name]
    if len(given) != 1:
        raise typer.BadParameter("give one of EVENT, --id and --subject")
    return given[0]


def _the_one(history: "History", name: str, by: str | None) -> "Row":
    rows = history.find(name, by)
    if history.stands_for_note(name, rows[0]):
        warn(f"{name} is a handler's report, which has no verdict, so its lineage is shown")
    if len(rows) > 1 and rows[0].batch and all(row.batch == rows[0].batch for row in rows):
        rows = history.find(name, by, rows[0].elements or 1)[::-1]
        which = "first refused one" if any(row.reason for row in rows) else "first"
        warn(
            f"several elements of one split record match, so the {which} is shown; list them all "
            "with `lockgroove find`"
        )
        return next((row for row in rows if row.reason), rows[0])
    if len(rows) > 1:
        warn("several events match, so the latest is shown; list them all with `lockgroove find`")
    return next((row for row in rows if row.reason != "duplicate"), rows[0])


def _line(history: "History", row: "Row") -> list[Part]:
    who, grant = f"{row.wiring}, {history.owner(row)}", history.grant_of(row)
    who += ", claimed" if row.claimed else ""
    facts = [
        row.reason,
        grant and f"{grant.phase}, for {grant.to}",
        grant and grant.approval and f"approved by {grant.approval.approver}",
        row.elements and f"element #{row.element} of {row.elements:,}",
        row.via and f"joined by {row.via}",
        row.links and f"also caused by {abridged(row.links.split(','))}",
        row.tokens != "0" and f"{row.tokens} tokens",
        row.cost != "0" and f"cost {row.cost}",
    ]
    said = ", ".join(fact for fact in facts if fact)
    return [
        (history.id(row.home, row.offset) or "", "bold"),
        f" {row.type} ",
        (f"[{who}; depth {row.depth}] ", "dim"),
        (row.verdict, STYLES.get(row.verdict, "cyan")),
        f" ({said})" if said else "",
    ]


def _draw(history: "History", trees: list["OutlineNode"], marks: dict[int, str]) -> None:
    from lockgroove.audit.diagrams import fold_label

    def drawn(node: "OutlineNode") -> TreeRow:
        row = node.row
        if row is None:
            return TreeRow([(f"… {fold_label(node)}", "dim")], foldable=False, kind="")
        repeats = f"repeats {history.id(row.home, row.repeats)}" if row.repeats is not None else ""
        mark = marks.get(row.offset, repeats)
        return TreeRow(
            [*_line(history, row), (f"  ← {mark}" if mark else "", "bold red")], False, ""
        )

    for tree in trees:
        draw_tree(tree, lambda node: node.children, drawn)


def _tell(history: "History", story: "Story", scope: str, *, unfolded: bool) -> None:
    from lockgroove.audit.attempts import describe_grant
    from lockgroove.audit.outline import outline
    from lockgroove.audit.sequels import trip_ending

    event, verdict, repeat = story.event, story.verdict, story.repeat
    if story.path[0].cause is not None:
        say(("The events before this one are no longer in the journal.", "dim"))
    marks = {repeat.first.offset: "first here", event.offset: "the same again"} if repeat else {}
    _draw(history, outline(story.path, event, folded=not unfolded), marks)
    say()
    subject = story.read[event][1].subject if event in story.read else None
    say(f"{event.type}{f' for {subject}' if subject else ''} at {format_time(event.time)}")
    if verdict:
        say(*ruling(verdict))
    for name in dict.fromkeys(row.wiring for row in story.path):
        if now := history.new_name(name):
            say(f"The wiring {name} has since been renamed to {now}.")
    for grant in filter(None, (history.grant_of(event), *story.grants, story.range_grant)):
        say(describe_grant(history, grant))
    if story.release:
        released = history.id(story.release.home, story.release.offset)
        say(f"It was released as {released}, with the verdict {story.release.verdict}.")
    if event.elements:
        elements = counted(event.elements, "element")
        say(f"It is #{event.element}, counting from 0, of a record that was split into {elements}.")
    if event.type in ABOUT_A_CALL and event.cause is not None:
        ended = _WHAT_A_CALL_DID.get(event.type, "did not finish.")
        say(f"The call of {event.wiring} for {history.id(event.home, event.cause)} {ended}")
    for step in story.steps:
        about = " ".join(filter(None, (step.type, step.subject)))
        say(
            f"  {about} ", (f"[fingerprint {step.fingerprint[:8]}]" * bool(step.fingerprint), "dim")
        )
    if story.is_rehash:
        say(f"The last {STALE_TURNS} turns said nothing new, so this may be going in circles.")
    if verdict and verdict.cycle:
        say(f"Cycle: {messages.ring(verdict.cycle)}.")
    if repeat and repeat.ignored:
        places = {path: f"{path} ({count:,} places)" for path, count in repeat.places.items()}
        paths = ", ".join(places.get(path, path) for path in repeat.ignored)
        say(f"The two payloads differ only in ignored fields: {paths}.")
    elif repeat and repeat.ignored is not None:
        say("The two payloads are equal; nothing had to be ignored.")
    if verdict and verdict.evidence and verdict.evidence.spending:
        say(messages.describe_spending(verdict.evidence.spending))
    elif story.spending and (story.stop or story.spending.over):
        pass  # The lineage's figures follow, and those at this event would belie them.
    elif event.total_tokens != "0" or event.total_cost != "0":
        say(f"The lineage had spent {event.total_tokens} tokens, and cost {event.total_cost}.")
    says_so = verdict and story.spending and verdict.reason in story.spending.over
    if story.stop and not (verdict and verdict.reason is story.stop.reason):
        _tell_of_stop(story.stop)
    if story.stop and story.tally:
        _tell_of_tally(story.tally, story.stop)
    if story.spending and story.spending.over and not (story.stop or says_so):
        _tell_of_overspending(story.spending)
    for alarm in story.alarms:
        say((f"Alarm ({alarm.kind}): ", STYLES[alarm.severity]), alarm.summary)
        if ending := trip_ending(history, alarm):
            say(f"That has ended: {ending}")
    if story.convergence:
        say_indented(messages.describe_convergence(story.convergence), "")
    for row, changes in story.laps:
        say((f"  depth {row.depth:<5}", "dim"), abridged(sorted(changes), 12) or "nothing changed")
    if story.convergence and story.convergence.ignore:
        say(
            "To get a suggested fix, tested against the recorded traffic: ",
            (f"lockgroove suggest --out FILE{scope}", "bold"),
        )


def _tell_of_stop(stop: Halt) -> None:
    found, when = stop.evidence, format_time(stop.time)
    if stop.reason is Reason.CANCELLED:
        say((f"The lineage was cancelled by {stop.by}: {stop.why}", "bold yellow"))
    else:
        figures = f" ({messages.figures(found)})" if found and found.limit else ""
        is_a_request = found and messages.is_only_a_reservation(found)
        what = (
            "A reservation did not fit the lineage's"
            if is_a_request
            else "The lineage exceeded its"
        )
        if stop.reason is Reason.ACCOUNT:
            what = "Some of the lineage's work did not fit the"
        say((f"{what} {stop.reason} budget{figures}, by {when}.", "bold yellow"))
    if found and found.spending:
        say(messages.describe_spending(found.spending))
    if stop.refused:
        say(f"Refused by then: {abridged(list(stop.refused))}.")


def _tell_of_overspending(spending: "LineageSpending") -> None:
    """Version 1 publishes no stop, and nor does a wiring in observe mode."""
    for name, limit in spending.over.items():
        used = getattr(spending, name)
        say((f"The lineage is past its {name} budget ({used} of {limit}).", "bold yellow"))
    say(messages.describe_spending(spending.shares))


def _tell_of_tally(tally: "Tally", stop: Halt) -> None:
    """A call that emits nothing has no verdict, so the tally may be behind the stop."""
    found = stop.evidence
    then = Amounts(Decimal(found.tokens), Decimal(found.cost)) if found else NO_AMOUNTS
    if any((later := Amounts(Decimal(tally.tokens), Decimal(tally.cost))).beyond(then)):
        tokens, cost = map(format_amount, later.at_least(then))
        say(f"Apart from grants, it went on to at least {tokens} tokens, and cost {cost}.")
    if tally.refused > len(stop.refused):
        say(f"It has {counted(tally.refused, 'record')} in budget-exhausted by now.")
