"""Each quicker way gives what the general one does."""

import copy
import random

import pytest

from lockgroove.core.fingerprint.jsonpath import NOTHING, compile_paths
from lockgroove.core.fingerprint.normaliser import Normaliser
from lockgroove.core.model.journal import Cancellation, Stamp
from lockgroove.core.policy.topology import TypeRules
from lockgroove.engine.stamp import StampStage
from lockgroove.wire.entries import decode_entry
from lockgroove.wire.grants import cancellation_record
from lockgroove.wire.records import RawRecord
from tests.support.memory import Memory, event


def test_a_batch_is_stamped_as_its_records_are_one_by_one():
    memory, dice = Memory(start='account_from = "who"'), random.Random(1)
    tokens = [None, "forged", *(memory.emit("start", key=f"{n}").token for n in range(4))]
    values = [
        b'{"who": 1}',
        b'{"who": "b", "n": 1.50}',
        b"{",
        b"\xff",
        None,
        b'"%b"' % (b"x" * 9000),
    ]
    records = []
    for wiring in dice.choices(["start", "a"], k=6):
        for number in range(dice.choice([1, 64, 65, 200])):
            sent = event(dice.choice(["t", None]), cause=dice.choice(tokens), id=f"{number % 7}")
            records.append(memory.raw(wiring, sent._replace(value=dice.choice(values))))
    stage = StampStage(memory.controls, memory.keyring)
    one_by_one = [stage.route(stage.stamper.stamp(raw, stage.inputs[raw.topic])) for raw in records]
    batch = stage.process(records)
    assert (batch.outputs, batch.saw_bad_token) == (one_by_one, True)


@pytest.mark.parametrize(
    "ignore", [("a",), ("a", "$['b.c']"), ("a", "b.a"), ("$..a",), ("$[0]",), ("*",)]
)
@pytest.mark.parametrize(
    "payload", [{"a": 1, "b": {"a": 2}, "b.c": 3}, {}, [{"a": 1}, "a"], "a", b"a", None]
)
def test_members_are_ignored_as_their_paths_would_have_them(ignore, payload):
    walked = compile_paths(ignore).rewrite(copy.deepcopy(payload), lambda _: NOTHING)
    assert Normaliser(TypeRules(ignore=ignore)).normalise(copy.deepcopy(payload)) == walked


def test_a_cancellation_is_journalled_before_the_events_of_its_batch():
    memory = Memory()
    root = memory.emit("start")
    request = cancellation_record(root.verdict.root, "request", "me", "why")
    asked = RawRecord(memory.names.grants, 0, 0, memory.now, *request)
    stage = StampStage(memory.controls, memory.keyring)
    outputs = stage.process([memory.raw("a", event(cause=root)), asked]).outputs
    assert [type(decode_entry(one.value)[0]) for one in outputs] == [Cancellation, Stamp]
