"""One scan: it reads the records, indexes them, and tries each kind of evidence in turn."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path
from tempfile import gettempdir
from typing import Self, TypeVar

from lockgroove.core.model.durations import DAY, format_time
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.kafka.cluster import Cluster
from lockgroove.scan import topics
from lockgroove.scan.catalogue import Catalogue
from lockgroove.scan.causes import CauseFinder
from lockgroove.scan.findings import Findings
from lockgroove.scan.formats import OPAQUE
from lockgroove.scan.groups import examine
from lockgroove.scan.index import GROUPINGS, Basis, RecordIndex
from lockgroove.scan.look_alikes import Kind
from lockgroove.scan.report import Describer, ScanReport
from lockgroove.scan.source import TopicSource
from lockgroove.scan.spans import load_spans
from lockgroove.scan.spool import Spool
from lockgroove.text.display import abridged
from lockgroove.wire.records import RawRecord
from lockgroove.wire.registry_payloads import RegistryDownError, Schemas

T = TypeVar("T")
Stage = Callable[[str], AbstractContextManager[Callable[[int, int], None] | None]]
"""Takes the name of a stage, and gives what to tell how much of how much is done."""

_REPORT_EVERY = 2000  # records


class Scan:
    def __init__(
        self, schemas: Schemas | None = None, stage: Stage = lambda _: nullcontext()
    ) -> None:
        self._schemas, self._stage = schemas, stage
        self.index = RecordIndex()
        self.catalogue = Catalogue(Spool())
        self.findings = Findings()
        self._spans: Path | None = None
        self._is_cut = False
        self._warnings: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.index.close()
        self.catalogue.spool.close()
        if isinstance(error, RegistryDownError):
            raise LockgrooveError(f"the schema registry at {error} stopped answering") from None
        if isinstance(error, OSError | sqlite3.OperationalError):
            raise LockgrooveError(
                f"cannot keep the working data in {gettempdir()}: {error}. Set TMPDIR to a folder "
                "with more room, or read less with --since or --max-records"
            ) from None

    def read_spans(self, file: Path) -> None:
        load_spans(file, self.index)
        self._spans = file

    def read_cluster(
        self, cluster: Cluster, wanted: Sequence[str], since: int | None, most: int
    ) -> None:
        selection = topics.select(wanted, cluster.partition_counts())
        extent = topics.extent(cluster, selection.topics, since, most)
        for name in selection.topics:
            self.catalogue.topic(name)
        with TopicSource(cluster) as source, closing(source.records(extent)) as records:
            self.read(records, extent.size)
        if named := sorted(source.denied.intersection(wanted)):
            raise LockgrooveError(f"this principal may not read {_listed(named)}")
        for name in source.denied:
            self.catalogue.topic(name).is_denied = True
        self._is_cut = extent.is_cut
        if extent.is_cut:
            self._warnings.append(
                f"stopped at the limit of --max-records {most}, and read only the newest; "
                "raise it, or name fewer topics"
            )
        if extent.held_back:
            self._warnings.append(
                f"{_listed(extent.held_back)}: read only up to a transaction that is still open"
            )
        if source.denied:
            self._warnings.append(f"this principal may not read {_listed(sorted(source.denied))}")
        if selection.left_out:
            self._warnings.append(f"left out as internal: {_listed(selection.left_out)}")

    def read(self, records: Iterable[RawRecord], expected: int = 0) -> None:
        for raw in self._tracked("Reading", records, expected):
            self.catalogue.add(raw)

    def examine(self) -> None:
        catalogue = self.catalogue
        catalogue.fit_formats(self._schemas)
        spooled = self._tracked("Decoding", catalogue.spool, catalogue.records)
        self.index.add_all(catalogue.row(number, *one) for number, one in enumerate(spooled))
        numbers = {name: topic.number for name, topic in catalogue.topics.items()}
        finder = CauseFinder(self.index, numbers, catalogue.records)
        tracked = partial(self._tracked, "Finding causes", whole=catalogue.records)
        finder.link(tracked, has_spans=self._spans is not None)
        if self._spans and catalogue.records and not finder.by_spans:
            self._warnings.append(f"no record's traceparent names a span of {self._spans}")
        for evidence in GROUPINGS:
            self._examine_by(evidence)

    def report(self, now: int, *, shows_payloads: bool = False) -> ScanReport:
        catalogue = self.catalogue
        describe = Describer(catalogue, now, shows_payloads=shows_payloads)
        found = describe.worst_first(self.findings.all())
        first, last = self.index.times()
        warnings = [*self._warnings, *self._reading_warnings()]
        if last and last > now + DAY:
            warnings.append("some timestamps are in the future, so laps may be out of order")
        return ScanReport(
            records=catalogue.records,
            bytes=catalogue.bytes,
            topics=[name for name, topic in catalogue.topics.items() if not topic.is_denied],
            first=None if first is None else format_time(first),
            last=None if last is None else format_time(last),
            traced=sum(topic.with_lineage for topic in catalogue.topics.values()),
            truncated=self._is_cut,
            warnings=warnings,
            loops=[describe.loop(one) for one in found if one.kind is Kind.LOOP],
            spirals=[describe.spiral(one) for one in found if one.kind is Kind.RUNAWAY],
            look_alikes=[
                describe.look_alike(one)
                for one in found
                if one.kind not in (Kind.LOOP, Kind.RUNAWAY)
            ],
        )

    def _examine_by(self, evidence: Basis) -> None:
        with self._stage(f"Judging by {evidence}") as progress:
            (whole, groups), done = self.index.groups(evidence), 0
            for parts in groups:
                self.findings.start_group()
                for entries in parts:
                    self.findings.start_part()
                    kinds = set()
                    for circuit, appraisal in examine(entries, evidence, self.catalogue):
                        self.findings.add(circuit, appraisal)
                        kinds.add(appraisal.kind)
                    # A trace may hold only a few laps of a loop, which then goes on in another.
                    if kinds - {Kind.UNSURE} or (kinds and evidence.is_a_guess):
                        self.index.explain(entries)
                    if progress:
                        progress(done := done + len(entries), whole)

    def _reading_warnings(self) -> Iterator[str]:
        scanned = self.catalogue.topics.values()
        opaque = [one.name for one in scanned if one.format.content_type == OPAQUE]
        framed = [one.name for one in scanned if one.is_framed and one.name in opaque]
        if framed and self._schemas is None:
            yield (
                f"{_listed(framed)}: the payloads look framed for a Schema Registry, and were "
                "compared as bytes; give --registry"
            )
            opaque = [name for name in opaque if name not in framed]
        if opaque:
            yield f"{_listed(opaque)}: compared as bytes, so a field that moves would hide a loop"
        for topic in (one for one in scanned if one.faults):
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in topic.faults.items())
            yield f"{topic.name}: not read in full: {reasons}. The first is at {topic.first_fault}"

    def _tracked(self, stage: str, items: Iterable[T], whole: int) -> Iterator[T]:
        with self._stage(stage) as progress:
            for done, item in enumerate(items):
                if progress and done % _REPORT_EVERY == 0:
                    progress(done, whole)
                yield item


def _listed(names: Sequence[str]) -> str:
    return abridged(names, 5)
