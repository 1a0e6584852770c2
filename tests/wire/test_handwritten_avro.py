"""The hand-written Avro against fastavro's, on seeded values of every shape."""

import random
from decimal import Decimal

import pytest
from msgspec.structs import replace

from lockgroove.core.model.journal import Ticket
from lockgroove.core.policy.versions import NEWEST
from lockgroove.wire import handwritten_avro
from lockgroove.wire.avro import plain
from lockgroove.wire.entries import JOURNAL, encode_entry, split_entry
from lockgroove.wire.envelopes import VERDICTS, encode_record, encode_verdict
from lockgroove.wire.records import Header
from tests.support.memory import Memory

RULES = """
[budget]
depth = 6
cost = 1e29
rate = { events = 4, per = "1s" }
[types.page]
must_deliver = true
"""


def traffic(dice):
    memory = Memory(
        RULES,
        b='mode = "observe"',
        start='echoes = [{ of = "x", type = "t", match = { n = "n" } }]',
    )
    for _ in range(150):
        cause = dice.choice([None, "forged", *memory.verdicts[-4:]])
        spent = dice.choice(
            [None, None, 0, 7, "NaN", Decimal("1e-30") + 10**25, "1" * 29 + "." + "1" * 30]
        )
        about = {
            "id": dice.choice([None, 1, "é" * 99]),
            "subject": dice.choice([None, "s"]),
            "spentcost": spent,
        }
        type = dice.choice(["t", "t", "x", "page", "é" * 40, None])
        memory.emit(
            dice.choice(["start", "a", "b"]), cause, {"n": dice.randrange(5)}, type, **about
        )
        memory.wait("100ms")
    return memory


@pytest.mark.parametrize("seed", range(4))
def test_the_bytes_are_fastavros(seed):
    dice = random.Random(seed)
    memory, shortened = traffic(dice), 0

    def number():
        return (
            dice.choice([1, -1])
            * (2 ** dice.randrange(31) - dice.randrange(2))
            * dice.choice([1, 2**31])
        )

    def blob():
        return dice.choice([None, b"", dice.randbytes(dice.choice([63, 64, 8191, 8192, 70_000]))])

    for verdict, token, record in memory.verdicts:
        headers = [Header("é" * dice.randrange(70), blob()) for _ in range(dice.randrange(3))]
        odd = {
            "key": blob(),
            "value": blob(),
            "decoded": blob(),
            "digest": dice.choice([None, "d"]),
        }
        record = replace(
            record, offset=number(), headers=headers, structured=dice.random() < 0.5, **odd
        )
        verdict = replace(verdict, time=number(), depth=number())
        expected = VERDICTS.write(plain(verdict) | {"token": token, "record": plain(record)})
        assert encode_verdict(verdict, token, encode_record(record)) == expected
        assert handwritten_avro.read_record(encode_record(record)) == record
        shortened += handwritten_avro.write_delivery(verdict, token) is not None
    assert 0 < shortened < len(memory.verdicts)

    for stamp, record in (one for home in memory.journal for one in home if one[1]):
        cause = stamp.cause and Ticket(3, number(), number(), number(), number())
        stamp = replace(stamp, time=number(), cause=cause)
        expected = JOURNAL.write(
            {"entry": ("lockgroove.Stamp", plain(stamp)), "record": plain(record)}
        )
        assert encode_entry(stamp, record) == expected
        assert split_entry(expected) == (stamp, encode_record(record))
        stamp = replace(stamp, links=(cause,) * dice.randrange(3) if cause else ())
        datum = {"entry": ("lockgroove.Stamp", plain(stamp)), "record": plain(record)}
        expected = JOURNAL.write(datum, JOURNAL.current)
        assert encode_entry(stamp, record, NEWEST) == expected
        assert split_entry(expected) == (stamp, encode_record(record))
