"""Avro's single-object encoding, by the files in `schemas/`.

A value names its writer's schema by fingerprint, so every version that was ever released stays
readable: `<name>.v<N>.avsc` files are added, and never changed.
"""

import json
from functools import cache, cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form

from lockgroove.core.errors import LockgrooveError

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
        crc = fingerprint(to_parsing_canonical_form(definition), "CRC-64-AVRO")
        self.header = _MARKER + bytes.fromhex(crc)

    @cached_property
    def without_last_field(self) -> Any:
        """Avro writes fields end to end, so the last can be spliced on without being decoded."""
        return parse_schema(self.definition | {"fields": self.definition["fields"][:-1]})


class Family:
    """Every version of a schema. The newest one writes."""

    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def versions(self) -> dict[bytes, Schema]:
        files = schema_folder().glob(f"{self.name}.v*.avsc")
        ordered = sorted(files, key=lambda file: int(file.suffixes[0][2:]))
        schemas = (Schema(json.loads(file.read_bytes())) for file in ordered)
        return {schema.header: schema for schema in schemas}

    @cached_property
    def current(self) -> Schema:
        return list(self.versions.values())[-1]

    def single_object(self, value: bytes) -> bytes:
        """Confluent's framing names a schema only to its registry. Here it means version 1."""
        return next(iter(self.versions)) + value[5:] if value[:1] == b"\x00" else value

    def wrote(self, value: bytes | None) -> bool:
        return value is not None and value[:HEADER_SIZE] in self.versions

    def write(self, datum: dict[str, Any], *, last_field: bytes | None = None) -> bytes:
        """Encode `datum`. With `last_field`, that field is taken as already encoded."""
        schema, buffer = self.current, BytesIO()
        buffer.write(schema.header)
        if last_field is None:
            schemaless_writer(buffer, schema.parsed, datum)
        else:
            schemaless_writer(buffer, schema.without_last_field, datum)
            buffer.write(last_field)
        return buffer.getvalue()

    def read(
        self, value: bytes | None, *, split: bool = False, **options: Any
    ) -> tuple[Any, bytes]:
        """The datum, and with `split` the bytes of its last field, left as they are."""
        value = value and self.single_object(value)
        schema = self.versions.get(value[:HEADER_SIZE]) if value else None
        if value is None or schema is None:
            raise FormatError(
                f"it is no {self.name} record that this release knows: either a newer release "
                "wrote it, or something other than Lockgroove did"
            )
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
        raise FormatError("a record is damaged, or has a word of a newer release") from None


class Codec(Generic[T]):
    """A struct whose fields are those of its schema."""

    def __init__(self, name: str, kind: type[T]) -> None:
        self.family = Family(name)
        self._kind = kind

    def encode(self, value: T) -> bytes:
        return self.family.write(plain(value))

    def decode(self, value: bytes | None) -> T:
        decoded: T = typed(self.family.read(value)[0], self._kind)
        return decoded
