"""The decoders and presets that a scan chooses, and the topology that it drafts."""

import gzip
import json
import tomllib
from base64 import b64encode
from urllib.parse import urlencode

import pytest

from lockgroove.core.model.durations import format_time
from lockgroove.scan.spool import Spool
from lockgroove.scan.topics import select
from lockgroove.topology import parse_topology
from lockgroove.wire.records import RawRecord
from tests.support.scans import Traffic, scanned

SYNC = ["crm", "billing"]


def as_json(at):
    return json.dumps({"id": 7, "at": at}).encode()


def mail(at):
    headers = f"From: a@example.org\r\nTo: b@example.org\r\nMessage-ID: <{at}@example.org>\r\n"
    return f"{headers}Subject: Printer\r\n\r\nIt is broken.\r\n".encode()


def debezium(at):
    source = {
        "connector": "postgresql",
        "table": "contacts",
        "lsn": int(at[-6:-1].replace(".", "")),
    }
    return {"op": "u", "before": None, "after": {"id": 7, "at": at}, "source": source}


FORMATS = {
    "gzip": (lambda at: gzip.compress(as_json(at)), {"$": ["gzip", "json"]}, ["at"], None),
    "base64": (lambda at: b64encode(as_json(at)), {"$": ["base64", "json"]}, ["at"], None),
    "form": (lambda at: urlencode({"id": 7, "at": at}).encode(), {"$": ["form"]}, ["at"], None),
    "xml": (lambda at: f"<c><id>7</id><at>{at}</at></c>".encode(), {"$": ["xml"]}, ["c.at"], None),
    "mail": (mail, {"$": ["mime"]}, None, "email"),
    "member": (lambda at: {"body": as_json(at).decode()}, {"body": ["json"]}, ["body.at"], None),
    "logs": (
        lambda at: {"logs": {"data": b64encode(gzip.compress(as_json(at))).decode()}},
        {"logs.data": ["base64", "gzip", "json"]},
        ["logs.data.at"],
        None,
    ),
    "debezium": (debezium, {}, ["after.at"], "debezium"),
    "framed JSON": (lambda at: b"\0\0\0\0\7" + as_json(at), {}, ["at"], None),
}


def looping(spell, trace="a" * 32, **options):
    traffic = Traffic(trace)
    for topic in SYNC * 60:
        traffic.add(topic, spell(format_time(traffic.time)), **options)
    return traffic


def drafted(traffic):
    return tomllib.loads(scanned(traffic)["draft"])


@pytest.mark.parametrize("name", FORMATS)
def test_a_loop_is_seen_through_its_format(name):
    spell, decode, ignore, preset = FORMATS[name]
    report = scanned(looping(spell))
    assert [(one["topics"], one["laps"]) for one in report["loops"]] == [(SYNC, 59)]
    topology = tomllib.loads(report["draft"])
    assert {
        one["path"]: one["as"] for one in topology["wirings"]["crm"].get("decode", ())
    } == decode
    assert (topology["types"]["crm"].get("ignore"), topology["types"]["crm"].get("preset")) == (
        ignore,
        preset,
    )


def test_what_a_preset_hides_is_reported_too():
    (loop,) = scanned(looping(debezium))["loops"]
    assert loop["noise"] == {"after.at": "clock", "source.lsn": "preset"}


def test_what_cannot_be_read_is_compared_as_bytes_and_remarked_on():
    traffic = looping(lambda _: b"\0\0\0\0\7\xff\xfe")
    traffic.go_round(["mixed"], 2, lambda lap: [b"{}", b"{oops"][lap])
    traffic.add("mixed", None)
    traffic.append(traffic[-1]._replace(headers=None))
    report = scanned(traffic, shows_payloads=True)
    assert report["loops"][0]["examples"][0]["payload_base64"] == "AAAAAAf//g=="
    framed, mixed = report["warnings"]
    assert ("give --registry" in framed, "1 bad-json, 1 bad-utf8" in mixed) == (True, True)
    assert "DECIDE: set `schema_registry`" in report["draft"]


def test_a_traced_loop_gets_handlers_that_observe():
    traffic = Traffic()
    traffic.add("edits", {"contact_id": 7}, key=None, after=0)
    traffic += looping(as_json, traffic.trace, ce_type="contact.saved")
    wirings = drafted(traffic)["wirings"]
    assert wirings["edits"] == {
        "kind": "source",
        "owner": "nobody",
        "topic": "edits",
        "deliver_to": "edits.guarded",
        "mode": "observe",
        "type": "edits",
        "subject_from": "contact_id",
    }
    assert wirings["crm"].items() >= {
        ("kind", "handler"),
        ("cause", "optional"),
        ("token_header", "baggage"),
        ("subject_from_key", True),
        ("rule", "relay"),
        ("kill_switch", False),
    }
    assert wirings["crm"]["emits"] == ["contact.saved"]


def test_a_poll_is_declared_unless_its_type_also_loops():
    poll = Traffic("b" * 32).go_round(["crm"], 30, lambda lap: {"state": lap // 29})
    assert drafted(poll)["types"] == {"crm": {"repeats": 56}}
    assert drafted(poll + looping(as_json))["types"]["crm"] == {"ignore": ["at"]}


def test_any_names_give_a_valid_draft():
    traffic = Traffic()
    for topic in ("a.b", "a-b", "a_b.guarded", "__x", "lockgroove.journal", "t" * 249, "-"):
        for type in ('say "hi" \\ # é', "all.*", "lockgroove.call"):
            traffic.add(topic, {}, ce_type=type)
    topology = parse_topology(scanned(traffic)["draft"])
    assert (topology.name, len(topology.wirings)) == ("lockgroove-2", 7)
    assert topology.wirings["a-b-2"].deliver_to == "a.b.guarded-2"


def test_the_working_data_holds_no_payload():
    spool, raw = Spool(), RawRecord("t", 0, 0, 0, b"SECRET", b"SECRET" * 9, [("h", b"SECRET")])
    assert spool[spool.add(raw)] == raw
    spool._file.seek(0)
    stored = spool._file.read()
    assert (len(stored), b"SECRET" in stored) == (spool.size, False)
    spool.close()


def test_a_pattern_takes_a_deployments_raw_topics_and_none_of_its_copies():
    topics = [
        "acme.journal",
        "acme.control",
        "acme.raw.crm",
        "acme.backfill.crm",
        "shop.backfill.x",
    ]
    assert select(["*"], topics).topics == ["acme.raw.crm", "shop.backfill.x"]
