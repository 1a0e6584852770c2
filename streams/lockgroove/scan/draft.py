"""A first topology for the scanned topics, in observe mode. What needs a person says `DECIDE`."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from lockgroove.core.fingerprint.jsonvalue import scalar_text
from lockgroove.core.model.durations import SECOND
from lockgroove.core.model.enums import NOTES
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.topology import Topology
from lockgroove.scan.catalogue import ScannedTopic, TypeInTopic
from lockgroove.scan.findings import CycleFinding
from lockgroove.scan.formats import OPAQUE
from lockgroove.scan.index import Basis, Entry
from lockgroove.scan.look_alikes import Kind
from lockgroove.scan.noise import Noise, NoiseKind, ignored, masked
from lockgroove.scan.scanner import Scan
from lockgroove.scan.shared_values import shared_fields
from lockgroove.scan.topics import GUARDED
from lockgroove.text.toml_lines import comment, setting, spelt
from lockgroove.topology import parse_topology

_NAME = "lockgroove"
_TRACED = (Basis.SPANS, Basis.TRACE)
_DECLARED = (Kind.POLL, Kind.RETRY, Kind.HEARTBEAT)
_SPIRALS = (Kind.RUNAWAY, Kind.SPIRAL, Kind.PAGINATION)
_CYCLES = (Kind.LOOP, Kind.POLL, Kind.RETRY, *_SPIRALS)
_ID_NAME = re.compile(r"id|[a-z][a-z0-9]{0,30}(_id|Id)")
_FIELDS_MATCHED = 12

Lines = Iterator[str]


def draft(scan: Scan, registry: str | None) -> str:
    text = "\n".join(_Draft(scan).lines(registry)) + "\n"
    parse_topology(text, "the draft")
    return text


class _Draft:
    def __init__(self, scan: Scan) -> None:
        self._catalogue = catalogue = scan.catalogue
        self._topics = [one for one in catalogue.topics.values() if not one.is_denied]
        if not self._topics:
            raise LockgrooveError("no topic could be read, so there is nothing to draft")
        self._by_number = list(catalogue.topics.values())
        self._taken = {name.replace("_", ".") for name in catalogue.topics}
        self._findings: dict[ScannedTopic, list[CycleFinding]] = defaultdict(list)
        self._inputs: dict[ScannedTopic, set[ScannedTopic]] = defaultdict(set)
        self._loops = [one for one in scan.findings.all() if one.kind is Kind.LOOP]
        for finding in scan.findings.all():
            for before, topic in _hops([catalogue.stream_of(one).topic for one in finding.lap]):
                self._findings[topic].append(finding)
                if finding.kind in _CYCLES and not finding.example.evidence.is_a_guess:
                    self._inputs[topic].add(before)
        for cause, child in scan.index.successions():
            topic = self._by_number[child]
            # On a cycle, the order of its topics is known better than one lineage shows it.
            cycles = (one for one in self._findings[topic] if one.kind in _CYCLES)
            if not any(cause in one.example.topics for one in cycles):
                self._inputs[topic].add(self._by_number[cause])

    def lines(self, registry: str | None) -> Lines:
        yield from comment(
            "Drafted by `lockgroove scan`. In observe mode it refuses nothing. Settle each DECIDE, "
            'run `lockgroove check`, and go on with "Guarding existing services" in the docs.'
        )
        for loop in self._loops:
            names = dict.fromkeys(self._catalogue.stream_of(one).topic.name for one in loop.lap)
            yield from comment(f"A loop, by {loop.example.evidence}: {' -> '.join(names)} and back")
        yield ""
        yield from comment("DECIDE: the prefix of the deployment's own topics.")
        yield setting("name", _free(_NAME, {name.partition(".")[0] for name in self._taken}))
        partitions = Topology.model_fields["partitions"].default
        yield setting("partitions", partitions, "DECIDE: the most workers; it cannot change later")
        if registry:
            yield setting("schema_registry", registry)
        elif any(topic.is_framed for topic in self._topics):
            yield from comment(
                "DECIDE: set `schema_registry`, as some payloads are framed for one."
            )
        wirings: set[str] = set()
        for topic in self._topics:
            name = _free(re.sub(r"[._]", "-", topic.name).strip("-")[:90] or "topic", wirings)
            yield from ("", f"[wirings.{name}]", *self._wiring(topic))
        streams_by_type: dict[str, list[TypeInTopic]] = defaultdict(list)
        for stream in self._catalogue.streams:
            if _is_plain(stream.type):
                streams_by_type[stream.type].append(stream)
        for type, streams in sorted(streams_by_type.items()):
            if settings := list(self._type(streams)):
                yield from ("", f"[types.{spelt(type)}]", *settings)

    def _wiring(self, topic: ScannedTopic) -> Lines:
        loops = [one for one in self._findings[topic] if one.kind is Kind.LOOP]
        has_token = topic.with_trace > 0 and not (
            loops and all(one.example.evidence not in _TRACED for one in loops)
        )
        is_handler = has_token and bool(self._inputs[topic])
        yield setting("kind", "handler" if is_handler else "source")
        yield setting("owner", "nobody", "DECIDE: the team that writes this topic")
        yield setting("topic", topic.name)
        guarded = _free(topic.name[:235] + GUARDED, self._taken)
        yield setting("deliver_to", guarded, "what its consumers are to read")
        yield setting("mode", "observe")
        yield from self._reading(topic)
        yield from self._subject(topic, loops)
        yield from self._token(topic) if is_handler else self._echoes(topic, loops)
        yield from self._rule(topic)
        if loops:
            yield setting(
                "kill_switch", False, "DECIDE: with true, ten loops stop all of its output"
            )

    def _reading(self, topic: ScannedTopic) -> Lines:
        if topic.name in topic.streams or not topic.streams:
            yield setting("type", topic.name)
        if own := [type for type in _types([topic]) if type != topic.name]:
            yield setting("emits", own)
        fitted = topic.format
        if fitted.content_type:
            remark = "DECIDE: `decode` would let fields be compared" * (
                fitted.content_type == OPAQUE
            )
            yield setting("content_type", fitted.content_type, remark)
        if fitted.decode:
            yield setting("decode", fitted.decode)
        if topic.faults:
            yield from comment(
                f"DECIDE: {topic.faults.total():,} of {topic.records:,} records may be rejected "
                f"({', '.join(sorted(topic.faults))}). Set `content_type`, or mend their producer."
            )
        if any(type(payload) is list for payload in self._payloads(topic)):
            yield from comment('DECIDE: if each payload is a batch of events, set split = "$[*]".')

    def _subject(self, topic: ScannedTopic, loops: list[CycleFinding]) -> Lines:
        if topic.records and topic.with_subject == topic.records:
            if self._has_fresh_subjects(topic, loops):
                yield from comment("DECIDE: each lap has a new subject; set `subject_masks`.")
            return
        if self._has_fresh_subjects(topic, loops):
            yield from comment("Each lap of its loop has a new key, so the key is no subject.")
        elif topic.with_key:
            yield setting("subject_from_key", True)
            return
        noise = {
            path for one in self._findings[topic] for some in one.noise.values() for path in some
        }
        payloads = self._payloads(topic)
        names = (one for one in payloads[0]) if payloads and type(payloads[0]) is dict else ()
        for name in (one for one in names if _ID_NAME.fullmatch(one) and one not in noise):
            if all(type(one) is dict and scalar_text(one.get(name)) for one in payloads):
                yield setting("subject_from", name, "DECIDE: is this what a record is about?")
                return
        yield from comment("DECIDE: set `subject_from` to the field that a record is about.")

    def _token(self, topic: ScannedTopic) -> Lines:
        yield setting("cause", "optional", "DECIDE: remove it if it never writes unprompted")
        yield from comment(
            "DECIDE: its records carry trace context. If OpenTelemetry or copied headers bring "
            "that, they will bring the token too. Otherwise the service must pass on `baggage`."
        )
        yield setting("token_header", "baggage")
        # An input with no trace leaves no sign, and what it causes would be rejected.
        yield from comment(
            "DECIDE: complete this list, for `acls` and `check`. A scan can miss some."
        )
        yield "# " + setting("consumes", _types(self._inputs[topic]))

    def _echoes(self, topic: ScannedTopic, loops: list[CycleFinding]) -> Lines:
        echoes = {}
        for finding in loops:
            for before, entry in _hops(finding.lap):
                types = [self._catalogue.stream_of(one).type for one in (before, entry)]
                if entry.topic == topic.number and all(map(_is_plain, types)):
                    echo = {"of": types[0], "type": types[1]}
                    if match := self._match(before, entry, finding):
                        echoes[tuple(types)] = echo | {"match": match, "within": _within(finding)}
        if echoes:
            yield from comment(
                "DECIDE: nothing shows that a token would get through the service, so an echo is "
                "known by these fields. Add every field that a person can edit: an edit that "
                "matches them in time is taken for an echo, and may be cut. Any other record "
                "waits up to `join_wait` for a cause."
            )
            yield setting("echoes", list(echoes.values()))
        elif loops:
            yield from comment(
                "DECIDE: its loop needs a way back into the lineage, or cannot be cut. See "
                '"Outside services" in the docs.'
            )

    def _match(self, before: Entry, entry: Entry, finding: CycleFinding) -> dict[str, str]:
        catalogue = self._catalogue
        subject = catalogue.subject(before) if before.subject else None
        shared = shared_fields(catalogue.payload(before), catalogue.payload(entry))
        moving = finding.noise[before.stream].keys() | finding.noise[entry.stream].keys()
        pairs = [pair for pair in shared.items() if moving.isdisjoint(pair)][:_FIELDS_MATCHED]
        is_kept = subject is not None and subject == catalogue.subject(entry)
        return dict([("@subject", "@subject")] * is_kept + pairs)

    def _rule(self, topic: ScannedTopic) -> Lines:
        own = set(_types([topic]))
        spirals = [one for one in self._findings[topic] if one.kind in _SPIRALS]
        steps = (Counter(entry.likeness for entry in one.example.path) for one in spirals)
        if any(max(counts.values()) > 1 for counts in steps):
            yield setting("rule", "stall", "on its spiral, some records recur between new ones")
        elif own.intersection(_types(self._inputs[topic] - {topic})):
            yield setting("rule", "relay", "it passes on a type that it reads")
        if any(one.kind is Kind.RUNAWAY for one in spirals):
            yield from comment("DECIDE: it is on a runaway spiral. Set `rounds` to bound that.")

    def _type(self, streams: list[TypeInTopic]) -> Lines:
        noise: Noise = {}
        findings: list[CycleFinding] = []
        for topic, type in streams:
            own = [one for one in self._findings[topic] if topic.streams[type] in one.noise]
            findings += own
            for finding in (one for one in own if one.kind is Kind.LOOP):
                noise |= finding.noise[topic.streams[type]]
        if len(presets := {stream.topic.format.preset for stream in streams}) == 1:
            yield from (setting("preset", preset) for preset in presets if preset)
        if doubtful := [path for path, kind in noise.items() if kind is NoiseKind.FRESH_ID]:
            yield from comment(
                f"DECIDE: if {', '.join(doubtful)} names the work, do not ignore it."
            )
        if paths := ignored(noise):
            yield setting("ignore", paths)
        if masks := masked(noise):
            yield setting("masks", [mask.model_dump() for mask in masks])
        yield from _repeats(findings)

    def _has_fresh_subjects(self, topic: ScannedTopic, loops: list[CycleFinding]) -> bool:
        laps = (entry for finding in loops for entry in finding.lap)
        return any(entry.is_subject_random for entry in laps if entry.topic == topic.number)

    def _payloads(self, topic: ScannedTopic) -> list[Any]:
        sample = self._catalogue.sample(topic)
        return [topic.format.read(raw).payload for raw in sample if raw.value]


def _repeats(findings: list[CycleFinding]) -> Lines:
    declared = [one for one in findings if one.kind in _DECLARED]
    if not declared:
        return
    worst = max(declared, key=lambda one: one.laps)
    line = setting("repeats", max(2 * worst.laps, 10))
    said = f"DECIDE: it looks like a {worst.kind}, and went round up to {worst.laps:,} times."
    if any(one.kind is Kind.LOOP for one in findings):
        yield from comment(f"{said} It is also on a loop, which this would only bound.")
        yield f"# {line}"
    else:
        yield from (*comment(said), line)


def _within(finding: CycleFinding) -> str:
    """A few laps, as a person's edit should come too late to pass for an echo."""
    return f"{max(2, math.ceil(5 * finding.lap_time / SECOND))}s"


def _hops(lap: list[Any]) -> Iterable[tuple[Any, Any]]:
    return zip([lap[-1], *lap], lap, strict=False)


def _is_plain(type: str) -> bool:
    """In a topology, `*` would stand for other types."""
    return "*" not in type and type not in NOTES


def _types(topics: Iterable[ScannedTopic]) -> list[str]:
    return sorted({type for topic in topics for type in topic.streams if _is_plain(type)})


def _suffixes() -> Iterator[str]:
    yield ""
    yield from (f"-{number}" for number in count(2))


def _free(name: str, taken: set[str]) -> str:
    """Kafka takes `_` in a topic's name for `.`."""
    names = (name + suffix for suffix in _suffixes())
    free = next(one for one in names if one.replace("_", ".") not in taken)
    taken.add(free.replace("_", "."))
    return free
