import pytest
from msgspec.structs import replace

from lockgroove.core.correlation.joins import Joiner
from lockgroove.core.model.enums import Via
from lockgroove.core.model.journal import Expect, Expectation, Tick
from lockgroove.storage.memory import MemoryStore
from lockgroove.wire import embedded_tokens
from tests.support.memory import START, Memory, event, outcome

ECHO = 'echoes = [{ of = "out", type = "t", match = { "@subject" = "id", on = "state.on" } }]'


def test_a_token_in_a_field_is_removed_with_its_empty_parents_and_serves_once():
    memory = Memory(start='token_from = "meta.labels.token"', a='consumes = ["t"]')
    root = memory.emit("start", data={"on": True})
    carried = {"meta": {"labels": {"token": root.token}}}
    echo = memory.emit("start", data={"on": True} | carried, id=1)
    assert (outcome(echo), echo.verdict.via, echo.verdict.responsible) == (
        "suppressed-loop:loop",
        "field",
        "a",
    )
    assert outcome(memory.emit("start", data={"on": True} | carried, id=1)) == "rejected:duplicate"
    later_edit = memory.emit("start", data={"on": True} | carried, id=2)
    assert (outcome(later_edit), later_edit.verdict.depth) == ("delivered", 0)
    memory.wait("100d")
    assert outcome(memory.emit("start", data=carried, subject="other")) == "delivered"
    assert [alarm.kind for alarm in memory.latest_alarms()] == ["loop", "rejection"]


@pytest.mark.parametrize("invisible", [False, True])
def test_the_last_marker_in_a_text_counts_and_none_is_fingerprinted(invisible):
    memory = Memory(start='token_in_text = "body"')
    other, root = memory.emit("start"), memory.emit("start", data={"body": "é, hi"})
    quoted = embedded_tokens.marked("é", other.token, invisible=invisible)
    body = quoted + embedded_tokens.marked(", hi", root.token, invisible=invisible).replace(
        "\n", "\r\n"
    )
    echo = memory.emit("start", data={"body": body})
    assert (outcome(echo), echo.verdict.cause) == ("suppressed-loop:loop", root.verdict.event)


@pytest.mark.parametrize(
    ("name", "value", "via"),
    [("X-Lineage", "{}", "header"), ("baggage", "a=1;p, lineagetoken = {};q,b=2", "baggage")],
)
def test_a_token_in_a_header(name, value, via):
    memory = Memory(start=f'token_header = "{name}"')
    root, echo = memory.emit("start", data=1), event(data=1)
    echo.headers.append((name.lower(), value.format(root.token).encode()))
    assert memory.send("start", echo).verdict.via == via


def test_an_echo_is_expected_once_for_a_while_and_only_of_a_delivered_event():
    memory = Memory(start=ECHO)

    def came_back(**fields):
        return memory.emit("start", data={"id": 7, "state": {"on": True}} | fields).verdict.cause

    out = memory.emit("a", memory.emit("start"), {"on": True}, "out", subject="7")
    assert [came_back(id=8), came_back(state={}), came_back(), came_back()] == [
        None,
        None,
        out.verdict.event,
        None,
    ]
    assert (
        outcome(memory.emit("a", out, {"on": True}, "out", subject="7")) == "suppressed-loop:loop"
    )
    assert came_back() is None
    memory.emit("a", memory.emit("start"), {"on": True}, "out", subject="7")
    memory.wait("61s")
    assert came_back() is None


def test_an_id_serves_each_kind_of_webhook_once_and_blames_its_handler():
    memory = Memory(start='join_id_from = "request"', a="charge.cost = 1")
    root = memory.emit("start", data=1)
    assert memory.emit("a", root, {"wiring": "start", "id": "7"}, "lockgroove.expect") is None
    causes = [memory.emit("start", data={"request": 7}, type=type).verdict.cause for type in "xyx"]
    assert causes == [root.verdict.event, root.verdict.event, None]
    assert memory.lineage(root).total.cost == 0
    unknown = memory.emit("a", root, {"wiring": "b", "id": "7"}, "lockgroove.expect")
    assert outcome(unknown) == "rejected:bad-attribute"


def test_a_record_waits_for_its_cause_in_order_but_not_for_ever_and_a_page_never():
    memory, store = Memory(start='join_id_from = "id"'), MemoryStore()
    cause = memory.keyring.verify(memory.emit("start").token.encode())

    def arrival(id):
        return memory.stamper.stamp(
            memory.raw("start", event(data={"id": id}, id=id)), "start"
        ).arrival

    def take(entry, offset=0):
        return [(one.offset, one.link.via) for one in Joiner(store).take(entry, offset)]

    early, persons, plain = arrival("early"), arrival("never"), arrival(None)
    assert take(early, 1) == take(persons, 2) == take(plain, 3) == take(Tick(START + 1999)) == []
    assert take(replace(persons, urgent=True, identity=b""), 4) == [(4, None)]
    expect = Expect("start", early.probes[0], Via.ID, 1000)
    assert take(Expectation(expect, cause, START + 500, "a")) == [(1, "id")]
    assert Joiner(store).next_due() == START + 2000
    assert take(Tick(START + 2000)) == [(2, None), (3, None)]
    take(Tick(START * 2))
    assert list(store.data) == [b"h"]


def test_the_handler_that_recorded_an_id_is_responsible_for_the_loop():
    memory = Memory(start='join_id_from = "request"')
    root = memory.emit("start", data={"request": 7})
    memory.emit("b", root, {"wiring": "start", "id": "7"}, "lockgroove.expect")
    echo = memory.emit("start", data={"request": 7})
    assert (outcome(echo), echo.verdict.responsible) == ("suppressed-loop:loop", "b")


def test_the_echo_of_a_paced_event_is_expected_from_when_it_may_be_handled():
    memory = Memory('[budget]\nrate = { events = 1, per = "5m" }', start=ECHO)
    out = memory.emit("a", memory.emit("start"), {"on": True}, "out", subject="7")

    def came_back():
        return memory.emit("start", data={"id": 7, "state": {"on": True}}).verdict.cause

    assert came_back() is None
    memory.advance(out.verdict.not_before + 30_000)
    assert came_back() == out.verdict.event
