import base64
import json
import random

import pytest

from lockgroove.wire.entries import decode_entry, encode_entry
from lockgroove.wire.outgoing import Outgoing
from lockgroove.wire.payloads import data_of
from tests.support.memory import Memory, outcome

STRUCTURED = {"content-type": "Application/CloudEvents+JSON; charset=UTF-8"}


def send(memory, value, wiring="start", key=None, **headers):
    value = json.dumps(value).encode() if isinstance(value, dict) else value
    return memory.send(wiring, Outgoing(key, value, [(k, v.encode()) for k, v in headers.items()]))


def test_binary_structured_and_plain_forms_are_one_event():
    memory = Memory(a='type_from = "kind"\nsubject_from = "$..n"\nid_from = "n"')
    data, attributes = {"kind": "t", "n": 7}, {"specversion": "1.0", "type": "t", "subject": "7"}
    root = send(memory, data, ce_type="t", ce_subject="7")
    token = {"lineagetoken": root.token}
    encoded = {"data_base64": base64.b64encode(json.dumps(data).encode()).decode()}
    echoes = [
        send(memory, attributes | token | {"data": data}, "b", **STRUCTURED),
        send(memory, attributes | token | {"data": data}, "b"),
        send(
            memory,
            attributes | encoded | {"datacontenttype": "text/json"},
            "b",
            ce_lineagetoken=root.token,
            **STRUCTURED,
        ),
        send(memory, data, "a", ce_lineagetoken=root.token),
    ]
    assert set(map(outcome, echoes)) == {"suppressed-loop:loop"}
    assert [data_of(one.record) for one in echoes] == [data] * 4
    assert echoes[-1].record.id == "7"


@pytest.mark.parametrize(
    ("value", "content_type", "data"),
    [
        (b"just words", None, "just words"),
        (b"[INFO] up", "text/plain", "[INFO] up"),
        (b"caf\xe9", "text/plain; charset=ISO-8859-1", "café"),
        (b"\xff\x00", "application/x-protobuf", b"\xff\x00"),
        (b'{"a": 1.5}', "application/vnd.api+json", {"a": 1.5}),
        (b"", "application/json", ""),
    ],
)
def test_other_payloads_are_text_or_bytes(value, content_type, data):
    declared = {"content-type": content_type} if content_type else {}
    judged = send(Memory(), value, ce_type="t", **declared)
    assert (outcome(judged), data_of(judged.record)) == ("delivered", data)


@pytest.mark.parametrize(
    ("value", "headers", "reason"),
    [
        (b"words", {}, "bad-json"),
        (b"words", {"ce_type": "t", "content-type": "application/json"}, "bad-json"),
        (b'{"a": NaN}', {"ce_type": "t"}, "bad-json"),
        (b"\xff", {"ce_type": "t"}, "bad-utf8"),
        (b"{}", {"ce_type": "t" * 257}, "bad-attribute"),
        (b"{}", {"ce_type": "a\nb"}, "bad-attribute"),
        (b"{}", {"ce_type": "t", "ce_subject": "s" * 2049}, "bad-attribute"),
        (b"[]", STRUCTURED, "bad-cloudevent"),
        (None, STRUCTURED, "bad-json"),
        ({"type": ["t"]}, STRUCTURED, "bad-attribute"),
        ({"type": "t", "data_base64": "!"}, STRUCTURED, "bad-cloudevent"),
        (b"[]", {"content-type": "application/cloudevents-batch+json"}, "bad-cloudevent"),
    ],
)
def test_each_fault_is_named(value, headers, reason):
    assert outcome(send(Memory(), value, **headers)) == f"rejected:{reason}"


def test_a_structured_page_with_unreadable_data_is_still_a_page():
    memory = Memory("[types.page]\nmust_deliver = true")
    value = b'{"type": "page", "data": %b}' % (b"[" * 200 + b"]" * 200)
    assert outcome(send(memory, value, **STRUCTURED)) == "delivered:too-deep"


def test_a_partition_goes_by_key_then_subject_and_by_subject_first_under_a_limit():
    memory = Memory(
        '[wirings.c]\nkind = "source"\nowner = "o"\nsubject_limit = { events = 99, per = "1s" }'
    )

    def homes(wiring, key, subject):
        sent = (
            send(memory, b"1", wiring, key(n), ce_type="t", ce_subject=subject(n))
            for n in range(20)
        )
        return len({one.verdict.event.split("-")[1] for one in sent})

    assert homes("start", lambda _: b"k", str) == 1
    assert homes("start", lambda _: None, str) == 4
    assert homes("c", lambda n: b"%d" % n, lambda _: "s") == 1


def test_no_mangled_record_raises_and_each_survives_the_journal():
    rules = '[types."*"]\nignore = ["$..a"]\nunordered = ["$..l"]\n'
    rules += 'masks = [{path = "$", pattern = "x"}]'
    memory, dice = (
        Memory(rules, a='type_from = "$..type"\nsubject_from = "$..l[0]"'),
        random.Random(1),
    )
    seed = b'{"specversion":"1","type":"t","id":1,"spentcost":1.5,'
    seed += b'"data":{"a":1e5,"l":["\\ud83d\\ude00x",{},2.50]}}'
    names = ["ce_type", "ce_id", "ce_subject", "content-type", "ce_lineagetoken", "ce_spentcost"]
    values = [b"t", b"", None, b"\xff", b"application/cloudevents+json", b"text/x;charset=utf-16"]
    for _ in range(4000):
        value = bytearray(seed)
        for _ in range(dice.randrange(3)):
            at = dice.randrange(len(value))
            value[at : at + dice.randrange(7)] = dice.choice(
                [b"", b'"', b"\xc3", b"{", b"null", b"-"]
            )
        headers = [(dice.choice(names), dice.choice(values)) for _ in range(dice.randrange(3))]
        judged = memory.send(dice.choice(["start", "a"]), Outgoing(None, bytes(value), headers))
        assert judged.record.value == value
        data_of(judged.record)
    for entry, record in memory.journal[0]:
        assert decode_entry(encode_entry(entry, record)) == (entry, record)


def test_a_whole_cloudevent_with_no_headers_keeps_its_type_on_a_typed_wiring():
    memory = Memory(start='type = "plain"')
    whole = {"specversion": "1.0", "type": "page.raised", "id": "1", "source": "s"}
    assert send(memory, whole).record.type == "page.raised"
    assert send(memory, {"specversion": 2, "type": "other"}).record.type == "plain"
