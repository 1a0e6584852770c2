"""No record makes an output too large for the smallest topics, or costs more than its size."""

import json
import random

import pytest
from lockgroove.core.convergence import left_out

from lockgroove.core.alarms.convergence import Lap, compare, paths_that_differ
from lockgroove.core.fingerprint.jsonvalue import parse
from lockgroove.core.fingerprint.normaliser import Normaliser
from lockgroove.core.model.durations import MINUTE, as_datetime
from lockgroove.core.model.enums import AlarmKind
from lockgroove.core.model.errors import UnreadableError
from lockgroove.core.model.verdict import Signal
from lockgroove.core.policy.topology import TypeRules
from lockgroove.topology import parse_topology
from lockgroove.wire.envelopes import SIGNALS
from lockgroove.wire.grants import submission_record
from lockgroove.wire.outgoing import Outgoing
from lockgroove.wire.records import Output
from lockgroove.wire.registry_payloads import avro_decoder
from tests.support import poison
from tests.support.fuzz_checks import Strict
from tests.support.grants import SPENT_AT_TWO, grant_for
from tests.support.memory import START, Memory, event, outcome, topology_text
from tests.support.meters import at_most
from tests.support.released import run_released

WIDE = "\U0001f600"
PAGES = '[types."page*"]\nmust_deliver = true\n'


def largest(fits):
    """Tries sizes up to the last that is carried whole. `Strict` checks each output."""
    low, high = 0, 400_000
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


def long_attributes(type, cause, data):
    members = dict.fromkeys(("id", "source", "subject"), WIDE * 2048) | {"specversion": "1.0"}
    members |= {"type": type.ljust(256, WIDE), "lineagetoken": cause.token, "data": data}
    return json.dumps(members, ensure_ascii=False).encode()


@pytest.mark.parametrize(
    ("form", "type", "wirings"),
    [("avro", "t", 33), ("passthrough", "page", 33), ("avro", "t", 600)],
)
def test_the_largest_record_fits_with_the_longest_evidence(form, type, wirings):
    names = [str(number).ljust(100, "w") for number in range(wirings)]
    extra = "".join(f'[wirings.{name}]\nkind = "handler"\nowner = "o"\n' for name in names)
    extra += f"{PAGES}[budget]\ndepth = {wirings}"
    text = topology_text(extra, top=f'delivered_format = "{form}"', partitions=1)
    memory = Strict(parse_topology(text))
    cause = memory.send("start", event())
    for name in names:
        cause = memory.send(name, event(WIDE * 256, name, cause, spentcost="9" * 30 + ".1"))

    def fits(size):
        record = Outgoing(b"k" * min(size, 16384), long_attributes(type, cause, "x" * size), [])
        return memory.send("a", record).record.digest is None

    assert largest(fits) > 1000 or wirings > 100
    memory.publish_alarms(START + MINUTE)
    assert memory.alarms


def test_an_alarm_about_too_many_wirings_is_cut_to_fit():
    memory = Strict(parse_topology(topology_text()))
    names = tuple(str(number).ljust(100, "w") for number in range(2500))
    facts = dict.fromkeys(("wiring", "owner", "reason", "event", "root", "type"), "x")
    signal = Signal(kind=AlarmKind.LOOP, time=START, cycle=names, **facts)
    memory._run([Output(memory.names.signals, SIGNALS.encode(signal))])
    memory.publish_alarms(START + MINUTE)
    assert memory.alarms[0].cycle == names[-100:]


def test_the_largest_artifact_fits_with_the_longest_terms():
    def fits(size):
        memory = Strict(parse_topology(topology_text(SPENT_AT_TWO)))
        judged = memory.send("start", event())
        for lap in (1, 2):
            judged = memory.send("a", event("t", lap, judged))
        accept = [chr(0x1F600 + number) * 256 for number in range(64)]
        terms = {"accept": accept, "reason": WIDE * 2048, "artifact": b'"%b"' % (b"x" * size)}
        grant = grant_for(judged, now=as_datetime(START), **terms)
        return memory.request(submission_record(grant, "r", "me")).notice.phase == "admitted"

    assert largest(fits) > 50_000


@pytest.mark.parametrize(
    ("wiring", "envelope"),
    [
        ("", b'{"data":%b,"specversion":"1.0","type":"page"}'),
        ('type_from = "a.b"', b'{"data":%b,"a":{"b":"page"}}'),
    ],
)
def test_a_huge_page_is_known_without_being_parsed(wiring, envelope):
    memory, value = Memory(PAGES, start=wiring), envelope % (b"[%b0]" % (b"[]," * 3_000_000))
    memory.emit("start")
    with at_most(lines=100_000, memory=len(value)):
        judged = memory.send("start", Outgoing(None, value, []))
    assert outcome(judged) == "delivered:too-large"


def test_avro_numbers_of_any_length_are_cheap():
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}
    fields = [{"name": "n", "type": "long"}, {"name": "next", "type": ["null", "L"]}]
    for schema, body in (
        (decimal, b"\x80\x80\x02" + b"\x7f" * 16384),
        ({"type": "record", "name": "L", "fields": fields}, b"\xff" * 100_000 + b"\1\0"),
    ):
        decode = avro_decoder(schema, [])
        with at_most(lines=20_000, memory=1 << 20), pytest.raises(UnreadableError):
            decode(body)
    assert avro_decoder(decimal, [])(b"\x80\x80\x02" + b"\xff" * 16384) == b"-0.01"


FINGERPRINTS = """
import json
from lockgroove.core.fingerprint import Normaliser
from lockgroove.core.jsonvalue import parse
from lockgroove.core.topology import TypeRules
rules, documents = json.load(open("cases.json"))
print(*(Normaliser(TypeRules(**rules)).fingerprint(parse(one.encode())).hex() for one in documents))
"""


def test_fingerprints_are_those_of_the_first_release(tmp_path):
    dice, names = random.Random(1), ["\u00e9", "e\u0301", "body", "tags", "x"]

    def value(depth):
        kind = dice.randrange(4) if depth else 0
        if kind == 0:
            return dice.choice(["aaab", "ab", "e\u0301", "\ud800", 1.5, None])
        children = {dice.choice(names): value(depth - 1) for _ in range(dice.randrange(5))}
        return list(children.values()) if kind == 1 else children

    masks = [{"path": "$..body", "pattern": "^a"}, {"path": "$..*", "pattern": "b$"}]
    rules = {"masks": masks, "unordered": ["$..tags"], "ignore": ["x.x"]}
    documents = [json.dumps(value(6)) for _ in range(500)]
    (tmp_path / "cases.json").write_text(json.dumps([rules, documents]))
    ours = [Normaliser(TypeRules(**rules)).fingerprint(parse(one.encode())) for one in documents]
    assert run_released(tmp_path, FINGERPRINTS).split() == [one.hex() for one in ours]


def report(payloads):
    return compare("t", (Lap(None, one) for one in payloads), Memory().policy)


def test_the_cost_of_comparing_does_not_grow_with_the_payloads():
    policy = Memory().policy
    laps = [Lap(None, parse(poison.deep_array(lap))) for lap in range(8)]
    with at_most(lines=1_000_000, memory=8 << 20):
        found = compare("t", laps, policy)
    assert (found.sampled, found.trend, len(found.paths)) == (True, "steady", 1)


def test_a_sample_shows_the_trend():
    found = report({"round": n, "weights": [2 ** (9 - n)] * (20_000 + n)} for n in range(8))
    assert (found.sampled, found.trend) == (True, "converging")
    assert [one.path for one in found.paths] == ["round", "weights[*]"]


@pytest.mark.parametrize("bulk", [[0] * 20_000, "word " * 100_000])
def test_a_sample_is_never_a_loop_in_disguise(bulk):
    found = report({"etag": "abcd"[n], "bulk": bulk} for n in range(4))
    assert (found.sampled, found.ignore, [one.path for one in found.paths]) == (
        True,
        None,
        ["etag"],
    )


def test_a_change_that_the_sample_misses_is_still_a_change():
    payloads = [[0, n] + [0] * 20_000 for n in range(4)]
    found = report(payloads)
    assert (found.trend, [one.path for one in found.paths]) == ("steady", ["$"])
    assert paths_that_differ(Lap(None, one) for one in payloads[:2]) == ["$", "(sampled)"]


def test_samples_of_different_sizes_invent_no_change():
    found = report({"rows": [0] * (3000 << n), "same": list(range(5000))} for n in range(4))
    assert [one.path for one in found.paths] == ["rows[*]"]


def test_what_if_finds_a_cursor_that_a_sample_would_miss():
    rows = [{"n": 1} for _ in range(20_000)]
    assert left_out([rows[0], {"n": 1, "cursor": 2}, *rows], [*rows[:2], *rows]) == "progress"


@pytest.mark.parametrize(("count", "has_hint"), [(100, True), (6000, False)])
def test_a_hint_is_whole_or_absent(count, has_hint):
    names = ["".join(chr(97 + int(digit)) for digit in str(n)) + "_nonce" for n in range(count)]
    found = report(dict.fromkeys(names, lap) for lap in range(3))
    assert not found.sampled
    assert (found.ignore or "").count("_nonce") == count * has_hint
