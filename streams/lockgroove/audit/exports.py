"""A recording as a folder of Avro container files, one for each topic. Format version 1.

Each datum is a Kafka record with its value as an Avro record, so any Avro tool shows it decoded.
The value's size stands before it, so that its bytes go in and out without being decoded.
"""

import secrets
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BytesIO
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
from fastavro import block_reader, parse_schema, schemaless_reader, schemaless_writer
from fastavro.write import Writer
from msgspec import Struct

from lockgroove.audit.recording import (
    FAMILIES,
    Extent,
    Place,
    Progress,
    ProgressMeter,
    Recording,
    Snapshot,
    Stored,
)
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import Control, PolicyChange, SwitchChange
from lockgroove.core.policy.documents import compile_policy
from lockgroove.wire.avro import HEADER_SIZE, Family, FormatError, Schema

VERSION = 1
_MANIFEST = "lockgroove.export"
_SCHEMA_OF_VALUES = "lockgroove.fingerprint"
_BLOCK_SIZE = 256 << 10

_HEADER = {
    "type": "record",
    "name": "KafkaHeader",
    "fields": [{"name": "name", "type": "string"}, {"name": "value", "type": ["null", "bytes"]}],
}
_PREFIX: dict[str, Any] = {
    "type": "record",
    "name": "Exported",
    "namespace": "lockgroove.export",
    "fields": [
        {"name": "partition", "type": "int"},
        {"name": "offset", "type": "long"},
        {"name": "timestamp", "type": "long"},
        {"name": "key", "type": ["null", "bytes"]},
        {"name": "headers", "type": {"type": "array", "items": _HEADER}},
        {"name": "unreadable", "type": ["null", "bytes"], "doc": "A value of no known schema."},
        {"name": "size", "type": "long", "doc": "Of `value`, as encoded."},
    ],
}
_PARSED_PREFIX = parse_schema(_PREFIX)


class _Manifest(Struct):
    version: int
    id: str
    snapshot: Snapshot
    policies: list[PolicyChange]
    switches: list[SwitchChange]


def export(recording: Recording, folder: Path, progress: Progress | None = None) -> dict[str, int]:
    """Returns how many records each file holds. The journal's file is the last to be named."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise LockgrooveError(f"{folder} is in use; name a new or empty folder")
    snapshot, controls = recording.snapshot(), recording.controls()
    manifest = _Manifest(
        VERSION,
        f"{recording.id}-{secrets.token_hex(4)}",
        snapshot,
        [one for one in controls if isinstance(one, PolicyChange)],
        [one for one in controls if isinstance(one, SwitchChange)],
    )
    version = compile_policy(manifest.policies[-1].document).version
    meter, counts = ProgressMeter(snapshot.extents.values(), progress), {}
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)  # It holds payloads and tokens.
        for topic, family in (one for one in FAMILIES.items() if one[0] in snapshot.extents):
            note = msgspec.json.encode(manifest if topic == "journal" else manifest.id).decode()
            records = meter.over(recording.read(topic, snapshot.extents[topic]))
            part = folder / f"{topic}.part"
            counts[f"{topic}.avro"] = _write(part, family, family.writer(version), note, records)
            part.rename(folder / f"{topic}.avro")
    except OSError as error:
        raise LockgrooveError(f"cannot write to {folder}: {error.strerror}") from None
    return counts


def _write(
    path: Path, family: Family, current: Schema, manifest: str, records: Iterator[Stored]
) -> int:
    total = 0
    value_field = {"name": "value", "type": ["null", current.definition]}
    schema = _PREFIX | {"fields": [*_PREFIX["fields"], value_field]}
    metadata = {_MANIFEST: manifest, _SCHEMA_OF_VALUES: current.header.hex()}
    with path.open("wb") as file:
        writer = Writer(file, schema, "deflate", metadata=metadata, compression_level=1)
        while True:
            block, count = BytesIO(), 0
            while block.tell() < _BLOCK_SIZE and (record := next(records, None)):
                record = _under(current, family, record)
                _append(block, record, is_known=record.value[:HEADER_SIZE] == current.header)
                count += 1
            if not count:
                return total
            writer.write_block(SimpleNamespace(num_records=count, bytes_=block))
            total += count


def _under(schema: Schema, family: Family, record: Stored) -> Stored:
    """A file has one schema, so a record from before an upgrade is converted to it."""
    if not record.value.startswith(schema.header):
        with suppress(FormatError):
            return record._replace(value=family.convert(record.value, schema))
    return record


def _append(block: BytesIO, record: Stored, *, is_known: bool) -> None:
    value = b"\x02" + record.value[HEADER_SIZE:] if is_known else b"\x00"  # the union's branch
    prefix = {
        "partition": record.place.partition,
        "offset": record.place.offset,
        "timestamp": record.time,
        "key": record.key,
        "headers": [{"name": name, "value": one} for name, one in record.headers],
        "unreadable": None if is_known else record.value,
        "size": len(value),
    }
    schemaless_writer(block, _PARSED_PREFIX, prefix)
    block.write(value)


class ExportedRecording:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.parent if folder.is_file() else folder
        with self._open("journal") as (_, blocks):
            note = blocks.metadata[_MANIFEST]
            if msgspec.json.decode(note)["version"] > VERSION:
                raise LockgrooveError(
                    f"{folder} was exported by a newer release of Lockgroove; use that release to "
                    "read it"
                )
            self._manifest = msgspec.json.decode(note, type=_Manifest)
        self.id = self._manifest.id
        if not self.id.replace("-", "").isalnum():
            raise LockgrooveError(f"{folder}: the export's id is damaged")
        for topic in FAMILIES.keys() & self._manifest.snapshot.extents.keys() - {"journal"}:
            with self._open(topic) as (_, blocks):
                if msgspec.json.decode(blocks.metadata[_MANIFEST]) != self.id:
                    raise LockgrooveError(
                        f"{folder}: {topic}.avro belongs to a different export; export the "
                        "journal again"
                    )

    def controls(self) -> list[Control]:
        return [*self._manifest.policies, *self._manifest.switches]

    def extent(self, topic: str) -> Extent:
        return self._manifest.snapshot.extent(topic)

    def snapshot(self) -> Snapshot:
        return self._manifest.snapshot

    def read(self, topic: str, extent: Extent) -> Iterator[Stored]:
        if not extent.size:
            return
        with self._open(topic) as (_, blocks):
            for block in blocks:
                for record in _records(topic, blocks.metadata, block):
                    _, partition, offset, _ = record.place
                    if partition in extent.starts and offset >= extent.starts[partition]:
                        yield record

    def fetch(self, places: Iterable[Place]) -> Mapping[Place, Stored]:
        wanted, found = set(places), dict[Place, Stored]()
        for topic, spots in groupby(
            sorted({(one.topic, one.block) for one in wanted}), lambda one: one[0]
        ):
            with self._open(topic) as (file, blocks):
                for _, start in spots:
                    file.seek(start)
                    records = _records(topic, blocks.metadata, next(blocks))
                    found |= {one.place: one for one in records if one.place in wanted}
        return found

    def close(self) -> None:
        pass

    @contextmanager
    def _open(self, topic: str) -> Iterator[tuple[Any, Any]]:
        path = self.folder / f"{topic}.avro"
        try:
            with path.open("rb") as file:
                yield file, block_reader(file)
        except OSError as error:
            said = f"{error.strerror}; name a folder that `lockgroove journal export` wrote"
            raise LockgrooveError(f"{path}: {said}") from None
        except (EOFError, IndexError, KeyError, ValueError, zlib.error, msgspec.DecodeError):
            raise LockgrooveError(
                f"{path} is damaged, truncated or not part of an export; export the journal again"
            ) from None


def _records(topic: str, metadata: dict[str, str], block: Any) -> Iterator[Stored]:
    header, data = bytes.fromhex(metadata[_SCHEMA_OF_VALUES]), block.bytes_
    for _ in range(block.num_records):
        prefix: Any = schemaless_reader(data, _PARSED_PREFIX)
        value = header + data.read(prefix["size"])[1:]
        yield Stored(
            Place(topic, prefix["partition"], prefix["offset"], block.offset),
            prefix["timestamp"],
            prefix["key"],
            [(one["name"], one["value"]) for one in prefix["headers"]],
            value if prefix["unreadable"] is None else prefix["unreadable"],
        )
