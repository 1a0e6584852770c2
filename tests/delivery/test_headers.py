"""Headers on their way through services that know nothing of Lockgroove."""

import json

import pytest
from cloudevents.core.bindings.kafka import KafkaMessage, from_binary_event

from lockgroove import Event
from lockgroove.wire.outgoing import Outgoing
from tests.support.memory import Memory, event, outcome

PASSTHROUGH = 'delivered_format = "passthrough"'
MODES = {
    "passthrough": {"top": PASSTHROUGH},
    "deliver_to": {"start": 'deliver_to = "one"', "a": 'deliver_to = "two"'},
}


class Tapped(Memory):
    """It keeps the last record that a consumer would get."""

    def __init__(self, mode, **settings):
        names = MODES[mode].keys() | settings.keys()
        super().__init__(**{n: f"{MODES[mode].get(n, '')}\n{settings.get(n, '')}" for n in names})

    def _write(self, outputs):
        outputs = list(outputs)
        self.last = next((one for one in outputs if one.timestamp), getattr(self, "last", None))
        super()._write(outputs)

    def forward(self, wiring, data, *own, headers=None):
        """As Kafka Streams does."""
        inherited = self.last.headers if headers is None else headers
        return self.send(wiring, Outgoing(b"k", json.dumps(data).encode(), [*inherited, *own]))


def values(headers, wanted):
    return [value for name, value in headers if name == wanted]


def plain(data, *headers):
    return Outgoing(b"k", json.dumps(data).encode(), list(headers))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "order",
    [
        plain({"id": "o1"}),
        event("order.placed", {"id": "o1"}, id="o1", subject="o1", source="shop"),
    ],
    ids=["plain", "cloudevent"],
)
def test_forwarded_attributes_decide_nothing(mode, order):
    memory = Tapped(
        mode,
        start='type = "order.placed"\nid_from = "id"\nsubject_from = "id"',
        a='type = "shipment.made"\nsubject_from = "parcel"',
    )
    cause = memory.send("start", order)
    inherited = memory.last.headers
    twins = [memory.forward("a", {"parcel": "p1"}, headers=inherited) for _ in range(2)]
    assert list(map(outcome, twins)) == ["delivered", "delivered"]
    verdict, _, record = twins[0]
    assert (record.type, record.subject, record.id) == ("shipment.made", "p1", None)
    assert verdict.cause == cause.verdict.event


@pytest.mark.parametrize("mode", MODES)
def test_an_attribute_that_the_service_adds_itself_counts(mode):
    memory = Tapped(mode)
    memory.emit("start", type="order.placed", id="o1")
    made = memory.forward("a", 1, ("ce_type", b"shipment.made"), ("ce_id", b"o1"))
    assert (outcome(made), made.record.type, made.record.id) == ("delivered", "shipment.made", "o1")


@pytest.mark.parametrize("mode", MODES)
def test_a_mirror_keeps_the_producers_own_type_and_never_one_that_we_added(mode):
    memory = Tapped(mode, start='type = "from.wiring"', a='rule = "relay"')
    memory.emit("start", type="order.placed", data=1, subject="s")
    mirrored = memory.forward("a", 1).record
    assert (mirrored.type, mirrored.subject) == ("order.placed", "s")
    memory.send("start", plain(1))
    assert outcome(memory.forward("a", 1)) == "rejected:missing-type"


@pytest.mark.parametrize("mode", MODES)
def test_a_forwarded_report_of_spending_is_not_charged_again(mode):
    memory = Tapped(mode, a='type = "next"')
    memory.emit("start", spenttokens=100)
    assert memory.forward("a", 1).verdict.spent.total_tokens == "100"


@pytest.mark.parametrize("mode", MODES)
def test_a_forwarded_structured_content_type_does_not_hide_the_payload(mode):
    memory = Tapped(mode, a='type = "next"')
    whole = {"specversion": "1.0", "id": "1", "source": "s", "type": "t", "data": 0}
    memory.send("start", plain(whole, ("content-type", b"application/cloudevents+json")))
    laps = [memory.forward("a", {"n": n}) for n in range(3)]
    assert [(outcome(one), Event.of(one).data) for one in laps] == [
        ("delivered", {"n": n}) for n in range(3)
    ]


@pytest.mark.parametrize("mode", MODES)
def test_headers_never_pile_up(mode):
    memory, sizes = Tapped(mode, start='type = "t"', a='type = "t"\ntoken_header = "baggage"'), []
    memory.send("start", plain(0, ("baggage", b"colour=green")))
    for lap in range(1, 60):
        assert memory.forward("a", lap).verdict.depth == lap
        sizes.append(sum(len(name) + len(value) for name, value in memory.last.headers))
    assert max(sizes[2:]) - min(sizes[2:]) < 40
    names = [name for name, _ in memory.last.headers]
    assert len(names) == len(set(names))


def test_passthrough_gives_a_whole_cloudevent_or_none():
    memory = Tapped("passthrough", start='type = "order.placed"', a='mode = "observe"')
    judged = memory.send("start", plain({"n": 1}, ("content-type", b"application/json")))
    read = from_binary_event(KafkaMessage(dict(memory.last.headers), None, memory.last.value))
    assert (read.get_type(), read.get_id(), read.get_source(), read.get_data()) == (
        "order.placed",
        judged.verdict.event,
        "start",
        {"n": 1},
    )
    assert outcome(memory.send("a", plain(1))) == "delivered:missing-type"
    assert [name for name, _ in memory.last.headers if "lineage" not in name] == [
        "lockgroove-verdict"
    ]


def test_repeated_baggage_and_tracestate_keep_every_member():
    sent = [
        ("baggage", b"a=1, lineagetoken=stale;p"),
        ("tracestate", b"x=1"),
        ("baggage", b"lineagetoken=older"),
        ("baggage", b"b=2"),
        ("tracestate", b"y=2"),
    ]
    memory = Tapped("deliver_to", start='type = "t"')
    token = memory.send("start", plain(0, *sent)).token.encode()
    assert values(memory.last.headers, "baggage") == [b"a=1", b"lineagetoken=%b,b=2" % token]
    assert values(memory.last.headers, "tracestate") == [b"x=1", b"y=2"]

    memory = Memory(start='type = "t"')
    memory.send("start", plain(0, *sent[3:], ("baggage", b"c=3"), ("tracestate", b"z=3")))
    headers = next(
        one for log in range(4) for one in memory.topics.read((memory.names.journal, log))[1:]
    ).headers
    assert (values(headers, "baggage"), values(headers, "tracestate")) == (
        [b"b=2,c=3"],
        [b"y=2,z=3"],
    )


def test_a_page_that_is_too_large_to_carry_is_not_a_tombstone():
    memory = Tapped("deliver_to")
    memory.change("[types.page]\nmust_deliver = true", **MODES["deliver_to"])
    assert outcome(memory.emit("start", data="x" * 5_000_000, type="page")) == "delivered:too-large"
    assert memory.last.value == b""
