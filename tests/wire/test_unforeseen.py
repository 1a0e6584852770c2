"""An error that nobody foresaw stays with the record that raised it."""

import encodings
import json

import pytest

from lockgroove.audit.history import History
from lockgroove.audit.replay import Range
from lockgroove.audit.suggest import suggest
from lockgroove.audit.whatif import what_if
from lockgroove.audit.why import tell
from lockgroove.core.fingerprint import jsonvalue
from lockgroove.core.fingerprint.normaliser import Normaliser
from lockgroove.core.policy.versions import NEWEST, OLDEST
from lockgroove.engine import stamp as stamp_stage
from lockgroove.engine import watch as watch_stage
from lockgroove.runtime.event import Event
from lockgroove.simulation.deployment import Deployment
from lockgroove.topology import parse_topology
from lockgroove.wire import grants, payloads, ways_back
from lockgroove.wire.outgoing import Outgoing
from lockgroove.wire.registry_payloads import RegistryDownError
from lockgroove.wire.reports import verdict_json
from tests.support import poison
from tests.support.grants import Exhausted
from tests.support.memory import START, Memory, event, outcome, topology_text
from tests.support.recordings import MemoryRecording

PAGES = "[types.page]\nmust_deliver = true\n"
STEPS = {
    "parsing": (jsonvalue, "_decode"),
    "fingerprinting": (Normaliser, "normalise"),
    "encoding": (stamp_stage, "encode_entry"),
}


@pytest.fixture
def plant(monkeypatch):
    """Makes a function fail on whatever holds the word `poison`."""

    def plant(owner, name, error=ZeroDivisionError):
        real = getattr(owner, name)

        def failing(*arguments):
            # A salvaged stamp has a detail. It is the first stamp that cannot be encoded.
            if "poison" in repr(arguments) and not getattr(arguments[0], "detail", ""):
                raise error("it quotes the poison")
            return real(*arguments)

        monkeypatch.setattr(owner, name, failing)

    return plant


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(("version", "reason"), [(NEWEST, "unreadable"), (OLDEST, "bad-attribute")])
def test_it_is_rejected_and_the_rest_of_its_batch_goes_on(plant, step, version, reason):
    memory = Deployment(parse_topology(topology_text(partitions=1)), START, version)
    plant(*STEPS[step])
    memory.post("start", [event(data=1), event(data="poison"), event(data=2)])
    assert list(map(outcome, memory.verdicts)) == ["delivered", f"rejected:{reason}", "delivered"]
    verdict, _, record = memory.verdicts[1]
    assert (verdict.detail, record.value) == ("ZeroDivisionError", b'"poison"')
    (alarm,) = memory.latest_alarms()
    assert (alarm.reason, "poison" in repr(alarm)) == (reason, False)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("wiring", "headers", "value"),
    [
        ("", {"ce_type": "page", "ce_lineagetoken": "TOKEN"}, "poison"),
        ('type = "page"\ntoken_header = "x-t"', {"x-t": "TOKEN"}, "poison"),
        (
            'type_from = "a.b"\ntoken_from = "t"',
            {},
            {"x": "poison", "a": {"b": "page"}, "t": "TOKEN"},
        ),
        ("", {}, {"specversion": "1.0", "type": "page", "lineagetoken": "TOKEN", "data": "poison"}),
    ],
)
def test_a_page_is_still_delivered_in_its_lineage(plant, step, wiring, headers, value):
    memory = Memory(PAGES + '[wirings.other]\nkind = "source"\nowner = "o"\n' + wiring)
    root = memory.emit("start")
    plant(*STEPS[step])
    headers = [(name, one.replace("TOKEN", root.token).encode()) for name, one in headers.items()]
    value = json.dumps(value).replace("TOKEN", root.token).encode()
    page = memory.send("other", Outgoing(None, value, headers))
    assert (outcome(page), page.verdict.cause) == ("delivered:unreadable", root.verdict.event)
    assert Event.of(page).type == verdict_json(page)["type"] == "page"


def test_what_it_spent_is_charged_and_a_way_back_may_be_what_fails(plant):
    memory = Memory(start='token_in_text = "$"')
    root = memory.emit("start")
    plant(ways_back.embedded_tokens, "take_from_text")
    judged = memory.emit("start", root, "poison", spentcost=2)
    assert (outcome(judged), memory.lineage(root).total.cost) == ("rejected:unreadable", 2)


@pytest.mark.parametrize("step", ["parsing", "fingerprinting"])
@pytest.mark.parametrize("error", [MemoryError, OSError, RegistryDownError])
def test_the_machines_trouble_is_never_a_verdict(plant, step, error):
    memory = Memory(PAGES)
    plant(*STEPS[step], error)
    with pytest.raises(error):
        memory.emit("start", data="poison", type="page")
    assert memory.verdicts == []


@pytest.mark.parametrize("where", [(grants, "read_terms"), STEPS["parsing"]])
def test_a_grant_request_is_answered_and_rejected_even_where_all_is_a_page(plant, where):
    memory = Exhausted()
    grant = memory.grant(artifact=b'"poison"', reason="poison")
    memory.change('[types."*"]\nmust_deliver = true')
    plant(*where)
    notice = memory.submit(grant).notice
    assert (notice.denial, notice.request) == ("bad-grant", "request")
    assert outcome(memory.verdicts[-1]) == "rejected:unreadable"
    assert memory.latest_alarms()[-1].reason == "unreadable"
    with History(MemoryRecording(memory)) as history:
        (row,) = history.find(memory.verdicts[-1].verdict.event)
        assert tell(history, row).verdict.detail == "ZeroDivisionError"


@pytest.mark.parametrize("step", ["parsing", "fingerprinting"])
def test_alarms_and_audits_survive_a_spiral_of_such_pages(plant, step):
    memory = Memory(PAGES + "[budget]\ndepth = 2")
    plant(*STEPS[step])
    last = None
    for lap in range(4):
        last = memory.emit("a" if last else "start", last, ["poison", lap], "page")
    assert "exhaustion" in [alarm.kind for alarm in memory.latest_alarms()]
    with History(MemoryRecording(memory)) as history:
        assert len(tell(history, *history.find(last.verdict.event)).path) == 4
        assert suggest(history) == []
        assert what_if(history.recording, [memory.policy.topology], Range())[0].changes == []


@pytest.mark.parametrize("error", [ZeroDivisionError, MemoryError, OSError])
def test_an_alarm_goes_without_advice_that_fails(error):
    def fetch(_):
        raise error("it quotes the poison")

    memory, told = Memory("[budget]\ndepth = 1"), []
    refused = memory.chain(0, 1, 2)[-1]
    stage = watch_stage.WatchStage(
        memory.controls, lambda _: memory.watch_store, fetch, lambda *why: told.append(why)
    )
    (alarm,) = (one for one in stage.process([], START + 1000).alarms if one.kind == "exhaustion")
    assert (alarm.convergence, told) == (None, [(refused.verdict.event, error.__name__)])


@pytest.mark.parametrize(
    "charset",
    ["utf-16", "utf-16 le", "utf-16--be", "iso-8859-15", "windows-1252", "latin1", "latin10"],
)
def test_a_charset_is_read_as_python_reads_it(charset):
    assert payloads.read_payload("é".encode(charset), f"text/plain; charset={charset}") == "é"


def test_an_unknown_charset_is_compared_as_bytes_and_never_looked_up():
    known = len(encodings._cache)
    for content_type in (poison.NUL_CHARSET, "text/plain; charset=utf-16-and-more"):
        assert payloads.read_payload(b"a\0", content_type) == b"a\0"
    assert len(encodings._cache) == known
