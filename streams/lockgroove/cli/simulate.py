"""`simulate`."""

from collections import Counter, defaultdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lockgroove.cli.describe import ruling, show_alarm
from lockgroove.cli.options import DEFAULT_TOPOLOGY, Json, read_input
from lockgroove.cli.output import STYLES, Part, counted, say, warn, write_json
from lockgroove.cli.trees import TreeRow, draw_tree
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.text.display import abridged
from lockgroove.text.jsonlines import LineError
from lockgroove.topology import load_topology

if TYPE_CHECKING:
    from lockgroove.core.policy.topology import Topology
    from lockgroove.simulation.simulate import Result, Simulation


class TraceFormat(StrEnum):
    EVENTS = "events"
    CHAT = "chat"
    OTLP = "otlp"


def simulate(
    events: Annotated[
        Path, typer.Argument(metavar="EVENTS", help="JSON Lines or a JSON array; - for stdin.")
    ],
    topology: Annotated[
        Path | None,
        typer.Option(
            envvar="LOCKGROOVE_TOPOLOGY",
            metavar="FILE",
            help="The topology file. Without one, every wiring is treated as a source.",
        ),
    ] = None,
    unfolded: Annotated[bool, typer.Option("--all", help="Do not fold long runs.")] = False,
    as_json: Json = False,
    form: Annotated[
        TraceFormat,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="`chat` is OpenAI or Anthropic messages. `otlp` is OpenTelemetry GenAI spans.",
        ),
    ] = TraceFormat.EVENTS,
    wiring: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For `chat` and `otlp`: the agent's wiring, if the topology has several handlers.",
        ),
    ] = None,
    root_wiring: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For `chat` and `otlp`: the first event's wiring, if there are several sources.",
        ),
    ] = None,
) -> None:
    """Judge a recorded trace with no broker. Exits 0 whatever the verdicts.

    Each event has an `id` and a `type`, and may have `cause` (an earlier id, or a list),
    `wiring`, `subject`, `data` or `data_base64`, `content_type`, `headers`, `time`,
    `spenttokens` and `spentcost`.

    With `--format chat` or `--format otlp`, the events are made from an agent's own trace.
    Without a topology, those are judged by the `stall` rule.
    """
    if (wiring or root_wiring) and (form is TraceFormat.EVENTS or not topology):
        raise LockgrooveError(
            "--wiring and --root-wiring need --topology, and --format chat or --format otlp"
        )
    policy = load_topology(topology) if topology else None
    text, name = read_input(events)
    try:
        simulation = _run(text, name, form, policy, root_wiring, wiring)
    except LineError as error:
        if hint := _hint(text, form):
            raise LockgrooveError(f"{error}\n{hint}") from None
        raise
    # Whole responses have an `id` and a `type` too, so they pass for events with no data.
    if not any(one.line.data for one in simulation.results) and (hint := _hint(text, form)):
        warn(hint)
    if not simulation.results:
        warn(f"{name} holds no events")
    if policy is None and DEFAULT_TOPOLOGY.exists():
        warn(f"{DEFAULT_TOPOLOGY} is not used unless you name it with --topology")
    if not as_json:
        _draw(simulation, unfolded=unfolded)
        return
    ids = _line_ids(simulation)
    for result in simulation.results:
        verdict = result.verdict
        write_json(
            {
                "id": result.line.id,
                "verdict": result.ruling,
                "reason": verdict.reason if verdict else None,
                "depth": result.depth,
                "root": result.root,
                "fingerprint": result.fingerprint,
                "coalesced": verdict.coalesced if verdict else False,
                "alarms": result.alarms,
            }
            | ({"links": [ids[one] for one in verdict.links]} if verdict and verdict.links else {})
        )


def _run(
    text: str,
    name: str,
    form: TraceFormat,
    topology: "Topology | None",
    root_wiring: str | None,
    wiring: str | None,
) -> "Simulation":
    from lockgroove.simulation.agent_traces.formats import read_agent_trace
    from lockgroove.simulation.simulate import simulate as run
    from lockgroove.simulation.trace import parse_trace

    if form is TraceFormat.EVENTS:
        return run(parse_trace(text, name), topology, name)
    trace = read_agent_trace(text, name, form, topology, root_wiring=root_wiring, wiring=wiring)
    for warning in trace.warnings:
        warn(warning)
    return run(trace.lines, trace.topology, name)


def _hint(text: str, form: TraceFormat) -> str | None:
    from lockgroove.simulation.agent_traces.formats import likely_format

    likely = likely_format(text)
    if likely is None or likely == form:
        return None
    what = "chat messages" if likely == TraceFormat.CHAT else "OpenTelemetry spans"
    return f"this looks like {what}; use --format {likely}"


def _line_ids(simulation: "Simulation") -> dict[str, str]:
    return {one.verdict.event: one.line.id for one in simulation.results if one.verdict}


def _draw(simulation: "Simulation", *, unfolded: bool) -> None:
    children: dict[Result | None, list[Result]] = defaultdict(list)
    for result in simulation.results:
        children[result.parent].append(result)
    ids = _line_ids(simulation)

    def row(result: "Result") -> TreeRow:
        line, verdict = result.line, result.verdict
        about = " ".join(filter(None, (line.type, line.subject)))
        parts: list[Part] = [(line.id, "bold"), f" {about} ", (f"[{line.wiring or '-'}] ", "dim")]
        parts += ruling(verdict) if verdict else [("unreached", "dim")]
        if verdict and verdict.repeats_event:
            parts.append(f"; repeats {ids[verdict.repeats_event]}")
        if verdict and verdict.links:
            parts.append(f"; also caused by {abridged([ids[one] for one in verdict.links])}")
        return TreeRow(
            parts, foldable=not (unfolded or (verdict and verdict.reason)), kind=result.ruling
        )

    for root in children[None]:
        draw_tree(root, lambda result: children.get(result, []), row)
        say()
    for alarm in simulation.alarms:
        show_alarm(alarm, live=False)
    totals = Counter(result.ruling for result in simulation.results)
    parts: list[Part] = [counted(totals.total(), "event")]
    for name in filter(totals.get, STYLES):
        parts += [", ", (f"{totals[name]:,} {name}", STYLES[name])]
    say(*parts)
