"""`tail`."""

import sys
from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from lockgroove.cli.describe import ruling, show_alarm
from lockgroove.cli.options import (
    DEFAULT_TOPOLOGY,
    Bootstrap,
    Json,
    TopologyFile,
    deployment,
    moment,
)
from lockgroove.cli.output import say, say_indented, write_json
from lockgroove.core.alarms import messages
from lockgroove.core.model.alarm import Convergence
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP
from lockgroove.core.model.verdict import Verdict
from lockgroove.core.policy.documents import compile_policy
from lockgroove.text.display import abridged, suggestion

if TYPE_CHECKING:
    from confluent_kafka import Message

    from lockgroove.kafka.control import Controls
    from lockgroove.kafka.journal import Journal
    from lockgroove.wire.envelopes import Judged

_TOPICS = [*map(str, Ruling), "alarms"]


def tail(
    topic: Annotated[
        str,
        typer.Argument(
            metavar="TOPIC", help=f"One of: {', '.join(_TOPICS)}; or a `deliver_to` topic."
        ),
    ],
    topology: TopologyFile = DEFAULT_TOPOLOGY,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep waiting for new records.")
    ] = False,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="A time, an age such as 10m, or `now`.")
    ] = None,
    wiring: Annotated[str | None, typer.Option(metavar="NAME", help="Only this wiring.")] = None,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=0, help="Stop after N.")] = None,
    data: Annotated[
        bool, typer.Option("--data", help="Show payloads; --json always does.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Read a verdict or alarm topic, decoded, from its start to its end.

    `delivered` includes the events that went to `deliver_to` topics. It reads committed records
    only, and moves no group's offsets.
    """
    from lockgroove.kafka.journal import Journal
    from lockgroove.kafka.messages import verdict_of
    from lockgroove.wire.envelopes import ALARMS
    from lockgroove.wire.reports import alarm_json, verdict_json

    with deployment(topology, bootstrap) as controls, suppress(KeyboardInterrupt):
        suffix = topic.removeprefix(controls.names.of(""))
        topologies = [compile_policy(change.document).topology for change in controls.policies]
        destinations = {one for topology in topologies for one in topology.destinations()}
        if topic in destinations:
            suffix, topics = "", [topic]
        elif suffix in _TOPICS:
            receipts = [controls.names.receipts] if suffix == Ruling.DELIVERED else []
            topics = [controls.names.of(suffix), *receipts]
        else:
            fix = suggestion(suffix, [*_TOPICS, *sorted(destinations)])
            raise LockgrooveError(f"there is no topic {topic}; {fix}")
        known = {one for topology in topologies for one in topology.wirings}
        if wiring and wiring not in known:
            raise LockgrooveError(
                f"there is no wiring {wiring}; {suggestion(wiring, sorted(known))}"
            )
        policy = controls.policy
        names = policy.topology.names_of(policy.current_name(wiring)) if wiring else ()
        messages = _messages(controls, topics, moment(since) if since else None, follow=follow)
        if suffix == "alarms":
            decoded = (ALARMS.decode(message.value()) for message in messages)
            alarms = (one for one in decoded if not names or one.wiring in names)
            for alarm in islice(alarms, limit):
                write_json(alarm_json(alarm)) if as_json else show_alarm(alarm)
            return
        if topic in destinations:  # Others may have written to it too.
            messages = filter(_is_ours, messages)
        verdicts = (one for one in map(verdict_of, messages) if not names or one[0].wiring in names)
        with Journal(controls.cluster, controls.names) as journal:
            explain = _explainer(controls, journal)
            for judged in islice(verdicts, limit):
                laps = explain(judged.verdict)
                if as_json:
                    write_json(verdict_json(judged) | {"convergence": laps})
                else:
                    _show(judged, laps, data=data)


def _messages(
    controls: "Controls", topics: list[str], since: int | None, *, follow: bool
) -> Iterator["Message"]:
    from lockgroove.kafka.reader import Reader

    cluster = controls.cluster
    partitions = cluster.partitions(*topics)
    ends = cluster.end_offsets(partitions)
    starts = (
        cluster.offsets_since(partitions, since) if since else cluster.start_offsets(partitions)
    )
    with Reader(cluster, controls.names.readers) as reader:
        yield from reader.read(starts, ends)
        if follow:
            reader.add(ends)
        while follow:
            sys.stdout.flush()
            yield from reader.poll(0.2)


def _is_ours(message: "Message") -> bool:
    from lockgroove.kafka.messages import raw_headers_of
    from lockgroove.wire.forwarding import BRIEF_VERDICT_HEADER

    return BRIEF_VERDICT_HEADER in dict(raw_headers_of(message) or ())


def _explainer(controls: "Controls", journal: "Journal") -> Callable[[Verdict], Convergence | None]:
    from lockgroove.wire.laps import explain

    # A spent lineage can refuse thousands of events, and its laps are read back only once.
    known: dict[tuple[str, ...], Convergence | None] = {}

    def explain_once(verdict: Verdict) -> Convergence | None:
        found = verdict.evidence
        if found is None or verdict.verdict is not Ruling.EXHAUSTED:
            return None
        key = found.window or (verdict.root, found.type)
        if len(known) > 10_000:
            known.clear()
        if key not in known:
            known[key] = explain(found, controls.policy, journal.laps)
        return known[key]

    return explain_once


def _show(judged: "Judged", laps: Convergence | None, *, data: bool) -> None:
    from lockgroove.wire.reports import record_json

    verdict, _, record = judged
    about = " ".join(filter(None, (record.type, record.subject)))
    say(
        (f"{format_time(verdict.time)} ", "dim"),
        (verdict.event, "bold"),
        f" {about} ",
        (f"[{verdict.wiring}, depth {verdict.depth}] ", "dim"),
        *ruling(verdict),
    )
    if verdict.links:
        say_indented(f"Also caused by {abridged(verdict.links)}.")
    if verdict.cycle:
        say_indented(f"Cycle: {messages.ring(verdict.cycle)}. It repeats {verdict.repeats_event}.")
    if verdict.evidence and verdict.evidence.spending and verdict.verdict is Ruling.EXHAUSTED:
        say_indented(messages.describe_spending(verdict.evidence.spending))
    if laps:
        say_indented(messages.describe_convergence(laps))
    if data:
        shown = record_json(record)
        if "data_base64" in shown:
            say_indented(f"bytes: {b64decode(shown['data_base64'])!r}")
        else:
            say_indented(msgspec.json.encode(shown.get("data")).decode())
