import json

import pytest

from lockgroove.wire.avro import FormatError, Schema
from lockgroove.wire.entries import JOURNAL, encode_entry, split_entry
from lockgroove.wire.envelopes import ALARMS, VERDICTS, decode_verdict, encode_verdict
from tests.support.memory import Memory
from tests.support.programs import public_data


def test_a_record_is_spliced_from_the_journal_into_its_verdict():
    memory = Memory("[budget]\ndepth = 2", partitions=1)
    chain = memory.chain({"at": 1}, {"at": 2}, {"at": 3}, {"at": 4})
    for judged, (entry, record) in zip(chain, memory.journal[0][1:], strict=True):
        found, spliced = split_entry(encode_entry(entry, record))
        assert found == entry
        assert decode_verdict(encode_verdict(judged.verdict, judged.token, spliced)) == judged
    for alarm in memory.latest_alarms():
        assert ALARMS.decode(ALARMS.encode(alarm)) == alarm


def test_the_journal_and_the_verdicts_agree_on_what_a_record_is():
    journal, verdict = (one.current.definition["fields"][-1]["type"] for one in (JOURNAL, VERDICTS))
    assert journal == ["null", verdict]


def test_a_value_starts_as_the_avro_projects_own_single_object_does():
    folder = public_data("avro-test-data") / "messageV1"
    schema = Schema(json.loads((folder / "test_schema.avsc").read_text()))
    assert (folder / "test_message.bin").read_bytes()[:10] == schema.header


@pytest.mark.parametrize("value", [None, b"", b"{}", VERDICTS.current.header + b"\x02"])
def test_a_foreign_or_damaged_value_is_an_error(value):
    with pytest.raises(FormatError, match="verdict record"):
        decode_verdict(value)
