"""`scan`."""

import shlex
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from rich.filesize import decimal

from lockgroove.cli.options import Bootstrap, Json, moment
from lockgroove.cli.output import counted, fail, say, table, warn, write_json
from lockgroove.cli.recordings import progress_bar
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP
from lockgroove.process.gc_tuning import tune_garbage_collector
from lockgroove.text.files import write_new

if TYPE_CHECKING:
    from lockgroove.scan.report import Cycle, LookAlike, LoopFound, ScanReport

MOST_RECORDS = 5_000_000

_CANNOT_SCAN = 2  # 1 is for a loop
_MOST_SHOWN = 20
_EVIDENCE = {
    "spans": "the spans name each record's cause",
    "causationid": "each record's causationid names its cause",
    "traceparent": "the records share a trace id; their order suggests the causes",
    "correlationid": "the records share a correlationid; their order suggests the causes",
    "key": "no id ties the laps together; the same key and data keep coming back",
    "content": "no id ties the laps together; the same content keeps coming back",
}
_HEADINGS = {"proven": "{}", "likely": "Likely {}", "guess": "Possible {}"}


def scan(
    topics: Annotated[
        list[str],
        typer.Argument(
            metavar="TOPIC...",
            help="Names, patterns such as `'orders.*'`, or regular expressions.",
        ),
    ],
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="An age such as 1h, or a time.")
    ] = None,
    spans: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Exported OpenTelemetry spans, as OTLP/JSON."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draft a topology. It never overwrites.")
    ] = None,
    registry: Annotated[
        str | None,
        typer.Option(
            "--registry",
            "--schema-registry",
            envvar="LOCKGROOVE_REGISTRY_URL",
            metavar="URL",
            help="The Schema Registry of framed payloads.",
        ),
    ] = None,
    max_records: Annotated[
        int, typer.Option(min=1, max=10**9, metavar="N", help="Read only the newest so many.")
    ] = MOST_RECORDS,
    payloads: Annotated[
        bool, typer.Option("--payloads", help="Show the example records' payloads.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 if it finds a loop.")] = False,
    as_json: Json = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
) -> None:
    """Find the loops in existing topics. It only reads, and needs no topology or worker."""
    from confluent_kafka import KafkaException

    from lockgroove.kafka.cluster import Cluster
    from lockgroove.kafka.messages import wall_clock
    from lockgroove.scan.draft import draft
    from lockgroove.scan.scanner import Scan
    from lockgroove.scan.source import registry_schemas

    tune_garbage_collector()
    try:
        if out and out.exists():
            raise LockgrooveError(f"{out} exists already; choose another name")
        start = moment(since) if since is not None else None
        with Scan(registry_schemas(registry) if registry else None, progress_bar) as scanning:
            if spans:
                scanning.read_spans(spans)
            now = wall_clock()
            scanning.read_cluster(Cluster(bootstrap), topics, start, max_records)
            scanning.examine()
            report = scanning.report(now, shows_payloads=payloads)
            drafted = draft(scanning, registry) if out else ""
        for warning in report.warnings:
            warn(warning)
        write_json(report) if as_json else _show(report)
        if out:
            write_new(out, drafted.encode())
    except LockgrooveError as error:
        fail(str(error), _CANNOT_SCAN)
    except KafkaException as error:
        fail(f"Kafka: {error.args[0].str()}", _CANNOT_SCAN)
    if out and not as_json:
        say(
            f"Wrote {out}. Settle each DECIDE in it, then run: ",
            (f"lockgroove check {shlex.quote(str(out))}", "bold"),
        )
    elif report.loops and not as_json:
        say("To draft a topology for these topics, add ", ("--out topology.toml", "bold"), ".")
    if strict and report.loops:
        raise typer.Exit(1)


def _show(report: "ScanReport") -> None:
    read = f"Read {counted(report.records, 'record')} of {counted(len(report.topics), 'topic')}"
    if not (report.first and report.last):
        say(f"{read}, so there is nothing to judge.")
        return
    say(f"{read} ({decimal(report.bytes)}), {_period(report.first, report.last)}.")
    say(f"{_share(report.traced / report.records)} have a trace, correlation or causation id.")
    for loop in report.loops[:_MOST_SHOWN]:
        _show_cycle(loop, "loop", "bold red", ("Wastes", "Ignoring", _noise(loop)))
    for spiral in report.spirals[:_MOST_SHOWN]:
        changing = f"{', '.join(spiral.changing) or 'the subject'} ({spiral.trend})"
        _show_cycle(spiral, "runaway spiral", "bold yellow", ("Takes", "New data", changing))
    _show_look_alikes(report.look_alikes)
    say()
    if max(len(report.loops), len(report.spirals), len(report.look_alikes)) > _MOST_SHOWN:
        say(f"Each list shows its worst {_MOST_SHOWN}. --json has them all.")
    counts = Counter(loop.confidence for loop in report.loops)
    found = [
        counted(counts[one], _HEADINGS[one].format("loop").lower())
        for one in _HEADINGS
        if counts[one]
    ]
    spirals = (
        counted(len(report.spirals), "runaway spiral") if report.spirals else "no runaway spiral"
    )
    said = f"Found {', '.join(found) or 'no loop'} and {spirals}."
    say((said, "bold" if report.loops or report.spirals else "green"))
    if report.traced * 2 < report.records:
        say("Most records have no trace, and among those a scan can miss a loop.")


def _show_cycle(cycle: "Cycle", what: str, style: str, words: tuple[str, str, str]) -> None:
    state = {
        True: "still running",
        False: "stopped",
        None: "every lap has one timestamp, so it may still be running",
    }[cycle.running]
    longest = f" in the longest of {counted(cycle.lineages, 'lineage')}" * (cycle.lineages > 1)
    rows = [
        ("Laps", f"{cycle.laps:,}{longest}"),
        ("Ran", f"for {_length(cycle.seconds)}, {_period(cycle.first, cycle.last)}; {state}"),
        (
            words[0],
            f"{_share(cycle.record_share)} of the records ({cycle.records:,}) and "
            f"{_share(cycle.byte_share)} of the bytes ({decimal(cycle.bytes)})",
        ),
        words[1:],
        ("Evidence", _EVIDENCE[cycle.evidence]),
    ]
    if cycle.tied:
        rows.append(("Order", f"not known between {', '.join(cycle.tied)}: their timestamps tie"))
    if trace := cycle.examples[-1].trace:
        rows.append(("Trace", trace))
    for number, one in enumerate(cycle.examples):
        place = f"{one.topic} partition {one.partition} offset {one.offset}"
        rows.append(("" if number else "Examples", place))
        if one.payload is not None or one.payload_base64:
            rows.append(
                ("", f"  {one.payload_base64 or msgspec.json.encode(one.payload).decode()}")
            )
    say()
    say((_HEADINGS[cycle.confidence].format(what).capitalize(), style), ": ", _drawn(cycle))
    for label, text in rows:
        say("  ", (f"{label:10}", "dim"), text)


def _show_look_alikes(look_alikes: "list[LookAlike]") -> None:
    if not look_alikes:
        return
    say()
    say(("Not counted as loops", "bold"))
    table(
        ["looks like", "topics", "laps", "lineages", "because"],
        [
            [one.kind, ", ".join(one.topics), f"{one.laps:,}", f"{one.lineages:,}", one.reason]
            for one in look_alikes[:_MOST_SHOWN]
        ],
    )


def _drawn(cycle: "Cycle") -> str:
    return " ──> ".join([*cycle.topics, cycle.topics[0]])


def _noise(loop: "LoopFound") -> str:
    paths = defaultdict(list)
    for path, kind in loop.noise.items():
        paths[f"preset {', '.join(loop.presets)}" if kind == "preset" else kind].append(path)
    said = "; ".join(
        f"a clock in the text of {', '.join(some)}"
        if kind == "clock in text"
        else f"{', '.join(some)} ({kind})"
        for kind, some in paths.items()
    )
    return said or "nothing, as its laps are the same"


def _period(first: str, last: str) -> str:
    start, end = (time[:19].replace("T", " ") for time in (first, last))
    return f"from {start} to {end.removeprefix(start[:11])} UTC"


def _length(seconds: float) -> str:
    units = (86400, "d"), (3600, "h"), (60, "min")
    size, unit = next((one for one in units if seconds >= 2 * one[0]), (1, "s"))
    return f"{seconds / size:,.1f} {unit}"


def _share(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"
