"""Avro's single-object encoding, by the files in `schemas/`.

A value names its writer's schema by fingerprint, so every version that was ever released stays
readable: `<name>.v<N>.avsc` files are added, and never changed. The deployment's version says which
of them writes.
"""

import json
from functools import cache, cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.versions import NEWEST, OLDEST, Version

T = TypeVar("T")
HEADER_SIZE = 10
_MARKER = b"\xc3\x01"


class FormatError(LockgrooveError):
    """A value in one of our own topics that this release cannot read."""


@cache
def schema_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    shipped = package / "schemas"
    return shipped if shipped.is_dir() else package.parents[1] / "schemas"


def confluent_framed(value: bytes, schema_id: int) -> bytes:
    return b"\x00%b%b" % (schema_id.to_bytes(4), value[HEADER_SIZE:])


class Schema:
    """One version of one schema."""

    def __init__(self, definition: dict[str, Any]) -> None:
        self.definition = definition
        self.parsed = parse_schema(definition)
        canonical = to_parsing_canonical_form(definition)
        self.canonical_fields: list[dict[str, Any]] = json.loads(canonical)["fields"]
        """Without docs and defaults, so equal fields are written as equal bytes."""
        self.fingerprint = bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))
        self.header = _MARKER + self.fingerprint

    @cached_property
    def without_last_field(self) -> Any:
        """Avro writes fields end to end, so the last can be spliced on without being decoded."""
        return parse_schema(self.definition | {"fields": self.definition["fields"][:-1]})


class Family:
    """Every version of a schema."""

    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def numbered(self) -> dict[int, Schema]:
        files = schema_folder().glob(f"{self.name}.v*.avsc")
        ordered = sorted((int(file.suffixes[0][2:]), file) for file in files)
        return {number: Schema(json.loads(file.read_bytes())) for number, file in ordered}

    @cached_property
    def versions(self) -> dict[bytes, Schema]:
        """By the first bytes of the values that each writes."""
        return {schema.header: schema for schema in self.numbered.values()}

    @cached_property
    def first(self) -> Schema:
        return self.numbered[1]

    @cached_property
    def current(self) -> Schema:
        """The one that a new deployment writes."""
        return self.writer(NEWEST)

    def writer(self, version: Version) -> Schema:
        return self.numbered[version.schemas.get(self.name, 1)]

    def single_object(self, value: bytes, fingerprint: bytes | None = None) -> bytes:
        """Undo Confluent's framing, whose id means something only to its registry.

        A framed value is of version 1 unless it comes with another `fingerprint`.
        """
        if value[:1] != b"\x00":
            return value
        return (_MARKER + fingerprint if fingerprint else self.first.header) + value[5:]

    def wrote(self, value: bytes | None) -> bool:
        return value is not None and value[:HEADER_SIZE] in self.versions

    def schema_of(self, value: bytes | None) -> Schema:
        schema = self.versions.get(value[:HEADER_SIZE]) if value else None
        if schema is None:
            raise FormatError(
                f"this release cannot read a {self.name} record: either a newer release wrote it, "
                "or something other than Lockgroove did"
            )
        return schema

    def write(
        self,
        datum: dict[str, Any],
        schema: Schema | None = None,
        *,
        last_field: bytes | None = None,
    ) -> bytes:
        """Encode `datum`, by default as version 1. `last_field` is taken as already encoded."""
        schema, buffer = schema or self.first, BytesIO()
        buffer.write(schema.header)
        if last_field is None:
            schemaless_writer(buffer, schema.parsed, datum)
        else:
            schemaless_writer(buffer, schema.without_last_field, datum)
            buffer.write(last_field)
        return buffer.getvalue()

    def convert(self, value: bytes, schema: Schema) -> bytes:
        """The same datum under a later version, whose new fields take their defaults."""
        return self.write(self.read(value, return_record_name=True)[0], schema)

    def read(
        self, value: bytes | None, *, split: bool = False, **options: Any
    ) -> tuple[Any, bytes]:
        """The datum, and with `split` the bytes of its last field, left as they are."""
        value = self.single_object(value or b"")
        schema = self.schema_of(value)
        buffer = BytesIO(value)
        buffer.seek(HEADER_SIZE)
        try:
            parsed = schema.without_last_field if split else schema.parsed
            return schemaless_reader(buffer, parsed, **options), buffer.read()
        except (EOFError, IndexError, OverflowError, ValueError) as error:
            raise FormatError(f"a {self.name} record is damaged") from error


def plain(value: object) -> Any:
    """A struct as the dicts and lists that fastavro writes."""
    return msgspec.to_builtins(value, builtin_types=(bytes,))


def typed(datum: Any, kind: Any) -> Any:
    """What fastavro read, as a struct."""
    try:
        return msgspec.convert(datum, kind)
    except msgspec.ValidationError:  # Its message would quote the value.
        raise FormatError(
            "a record is damaged, or holds a value that only a newer release knows"
        ) from None


class Codec(Generic[T]):
    """A struct whose fields are those of its schema."""

    def __init__(self, name: str, kind: type[T]) -> None:
        self.family = Family(name)
        self._kind = kind

    def encode(self, value: T, version: Version = OLDEST) -> bytes:
        return self.family.write(plain(value), self.family.writer(version))

    def decode(self, value: bytes | None) -> T:
        decoded: T = typed(self.family.read(value)[0], self._kind)
        return decoded
