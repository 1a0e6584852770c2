import json
from decimal import Decimal
from io import BytesIO

import fastavro
import pytest

from lockgroove.core.model.errors import UnreadableError
from lockgroove.wire.registry_payloads import avro_decoder
from tests.support.programs import public_data

LIST = {"type": "record", "name": "L", "fields": [{"name": "next", "type": ["null", "L"]}]}


def encoded(schema, value):
    buffer = BytesIO()
    fastavro.schemaless_writer(buffer, schema, value)
    return buffer.getvalue()


def test_the_avro_projects_weather_reads_as_its_json():
    folder = public_data("avro-test-data")
    with (folder / "weather.avro").open("rb") as file:
        reader = fastavro.reader(file)
        schema, decode = reader.writer_schema, avro_decoder(reader.writer_schema, [])
        read = [json.loads(decode(encoded(schema, one))) for one in reader]
    assert read == [json.loads(line) for line in (folder / "weather.json").read_text().splitlines()]


@pytest.mark.parametrize(
    ("schema", "value", "text"),
    [
        (
            {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2},
            Decimal("1.10"),
            b"1.10",
        ),
        ({"type": "long", "logicalType": "timestamp-millis"}, 2**62, b"%d" % 2**62),
        ("double", float("nan"), b'"nan"'),
        (["null", "string"], "a", b'"a"'),
        (LIST, {"next": {"next": None}}, b'{"next":{"next":null}}'),
    ],
)
def test_values(schema, value, text):
    assert avro_decoder(schema, [])(encoded(schema, value)) == text


def test_a_schema_may_name_one_that_it_refers_to():
    outer = {"type": "record", "name": "Outer", "fields": [{"name": "list", "type": "L"}]}
    assert avro_decoder(outer, [LIST])(b"\x00") == b'{"list":{"next":null}}'


@pytest.mark.parametrize(
    ("body", "reason"),
    [(b"\x02" * 900_000, "too-deep"), (b"\x02", "bad-avro"), (b"\0\0", "bad-avro")],
    ids=len,
)
def test_a_bad_value_is_a_verdict(body, reason):
    with pytest.raises(UnreadableError) as error:
        avro_decoder(LIST, [])(body)
    assert error.value.reason == reason


def test_an_array_of_items_that_take_no_bytes_is_never_expanded():
    empty = {"type": "record", "name": "E", "fields": [{"name": "n", "type": "null"}]}
    assert [avro_decoder({"type": "array", "items": items}, []) for items in ("null", empty)] == [
        None,
        None,
    ]
