import uuid
from base64 import b64encode
from datetime import timedelta, timezone
from email.utils import format_datetime
from hashlib import sha256

import pytest

from lockgroove.core.alarms.convergence import Lap, compare
from lockgroove.core.alarms.messages import describe_convergence
from lockgroove.core.model.alarm import ChangedPath, Convergence, Mark
from lockgroove.core.model.durations import DAY, HOUR, MINUTE, SECOND, as_datetime
from tests.support.memory import START, Memory, outcome

POLICY = Memory().policy
JITTER = [0, 900, 40, 1700, 300, 1100, 20, 600]


def exhaustion(memory):
    return next(one for one in memory.latest_alarms() if one.kind == "exhaustion").convergence


def laps(payloads, types=""):
    """As the alarm has them, for events a second apart."""
    memory, cause = Memory(f"[budget]\ndepth = {len(payloads) - 2}\n{types}"), None
    for data in payloads:
        memory.wait("1s")
        cause = memory.emit("a" if cause else "start", cause, data)
    return exhaustion(memory)


def report(payload, gap=3 * SECOND):
    """`payload` is given the lap's number and its time."""
    times = [START + n * gap for n in range(8)]
    return compare("t", (Lap(None, payload(n, at), at) for n, at in enumerate(times)), POLICY)


def iso(time):
    return as_datetime(time).isoformat()


def random(n):
    return sha256(bytes(n)).digest()


@pytest.mark.parametrize(
    ("value", "trend"),
    [
        (lambda n: 1 / 2**n, "converging"),
        (lambda n: (-0.5) ** n, "converging"),
        (lambda n: "word " * 2 ** (9 - n), "converging"),
        (lambda n: 40 * n, "steady"),
        (lambda n: "constant", "steady"),
        (lambda n: 3**n, "diverging"),
        (lambda n: n % 2 == 0, "swinging"),
        (lambda n: 100 * (n % 2) + n, "swinging"),
    ],
)
def test_the_trend_is_that_of_the_work_and_not_of_a_lap_counter(value, trend):
    found = laps([{"round": n, "work": {"value": value(n)}} for n in range(9)])
    assert (found.trend, found.laps, found.ignore) == (trend, 8, None)


def test_a_loop_in_disguise_gets_the_line_that_catches_it():
    def lap(n):
        rows = [{"etag": f"v{n}", "n": 1}]
        return {"at": f"2030-01-01T00:00:0{n}Z", "run": str(uuid.UUID(int=n)), "rows": rows, "x": n}

    found = laps([lap(n) for n in range(6)], '[types."*"]\nignore = ["x"]')
    assert found.ignore == '[types."*"]\nignore = ["x", "at", "rows[*].etag", "run"]'
    assert outcome(Memory(found.ignore).chain(lap(0), lap(1))[1]) == "suppressed-loop:loop"


@pytest.mark.parametrize("field", ["offset", "next_page_id", "attempt", "since"])
def test_progress_beside_a_timestamp_is_no_disguise(field):
    found = laps([{"at": f"2030-01-01T00:00:0{n}Z", field: n} for n in range(6)])
    assert found.ignore is None
    assert {one.path for one in found.paths} == {"at", field}


def test_names_that_may_be_data_are_not_shown():
    found = laps([{"by": {"someone@example.org": n, "tel5550100": n}} for n in range(4)])
    assert [one.path for one in found.changed] == ["by.*", "(counter) by.*", "(stuck)"]


@pytest.mark.parametrize("offset", [0, -8 * HOUR, 5 * MINUTE, 30 * DAY])
@pytest.mark.parametrize(
    "written",
    [
        iso,
        lambda at: iso(at)[:19],
        lambda at: iso(at)[:19].replace("T", " ") + ".123456789 UTC",
        lambda at: as_datetime(at).strftime("%Y%m%dT%H%M%SZ"),
        lambda at: as_datetime(at).astimezone(timezone(timedelta(hours=5.5))).isoformat(),
        lambda at: format_datetime(as_datetime(at), usegmt=True),
        lambda at: at // 1000,
        lambda at: f"{at / 1000}",
        lambda at: at,
        lambda at: at * 10**3,
        lambda at: at * 10**6,
    ],
)
def test_a_clock_is_known_by_its_pace_in_any_form(written, offset):
    found = report(lambda n, at: {"x": written(at + offset - JITTER[n])})
    assert (found.marked(Mark.CLOCK), found.trend) == (["x"], "steady")
    assert found.ignore == '[types."t"]\nignore = ["x"]'


@pytest.mark.parametrize("written", [lambda at: at / 1000 + 0.5, lambda at: at * 10**6])
def test_a_clock_is_known_in_the_normal_form_of_a_number(written):
    assert laps([{"x": written(START + n * SECOND)} for n in range(8)]).marked(Mark.CLOCK) == ["x"]


@pytest.mark.parametrize("name", ["birthday", "updated_at"])
@pytest.mark.parametrize("gap", [1, 3 * SECOND, 10 * MINUTE])
@pytest.mark.parametrize("written", [iso, lambda at: at // 1000])
def test_a_date_that_drifts_is_data(name, gap, written):
    found = report(lambda n, at: {name: written(START - n * DAY), "sent": iso(at)}, gap)
    assert (found.ignore, found.unexplained) == (None, [name])
    assert f"is clocks (sent). Left unexplained: {name}." in describe_convergence(found)


@pytest.mark.parametrize(
    ("gap", "time"),
    [
        (0, lambda n, at: at + n * SECOND),
        (0, lambda n, at: at - n * DAY),
        (2, lambda n, at: at + 7 * MINUTE + n * 30),
        (2, lambda n, at: at + n * 500),
        (DAY, lambda n, at: at),
        (MINUTE, lambda n, at: at - 3000 * DAY),
    ],
    ids=["instant", "instant date", "fast", "running ahead", "daily", "backfill"],
)
def test_where_the_times_cannot_tell_it_says_so(gap, time):
    found = report(lambda n, at: {"updated_at": iso(time(n, at))}, gap)
    assert found.ignore is None
    assert describe_convergence(found).endswith("so that is not known: updated_at.")


def test_a_fast_loop_shows_a_clock_that_tells_the_present_time():
    assert report(lambda n, at: {"x": at - JITTER[n] // 100}, gap=5).marked(Mark.CLOCK) == ["x"]


@pytest.mark.parametrize(
    "payload",
    [
        lambda n, at: {"watermark": iso(at)},
        lambda n, at: {"since": at},
        lambda n, at: {"cursor": {"ts": at}},
        lambda n, at: {"next_token": random(n).hex()},
        lambda n, at: {"head_sha": random(n).hex()},
        lambda n, at: {"item_id": n},
        lambda n, at: {"order": f"ORD-2030-{n * 37:06}"},
        lambda n, at: {"file": f"src/{'abcdefgh'[n]}_module/handlers.py"},
        lambda n, at: {"ref": random(n % 2).hex()},
        lambda n, at: {"at": at, "batch": n // 4},
        lambda n, at: {"seen": {f"{n}@example.org": at}},
        lambda n, at: {"headers": [{"value": iso(at)}, {"value": "gold"}]},
        lambda n, at: {"sent at": at, "plan": "gold"},
        lambda n, at: {"at": "2030-13-45T99:99:99Z" + "x" * n},
        lambda n, at: iso(at),
    ],
)
def test_what_may_be_the_work_is_never_advised_away(payload):
    found = report(payload)
    assert found.ignore is None
    assert "catch" not in describe_convergence(found)


@pytest.mark.parametrize(
    "written",
    [
        lambda n: random(n).hex()[:8],
        lambda n: "req_" + b64encode(random(n)[:12]).decode(),
        lambda n: str(uuid.UUID(bytes=random(n)[:16])),
    ],
)
def test_an_id_is_known_by_its_shape_and_doubted(written):
    found = report(lambda n, at: {"x-ray": written(n), "at": at})
    assert found.ignore == '[types."t"]\nignore = ["at", "x-ray"]'
    said = describe_convergence(found)
    assert "may be a loop in disguise" in said
    assert "check x-ray first" in said
    assert written(7) not in said + repr(found)
    named = report(lambda n, at: {"request_id": written(n)})
    assert "probably a loop in disguise" in describe_convergence(named)


@pytest.mark.parametrize(
    ("root", "lap", "counter"),
    [
        ({"goal": "go", "cost": 900}, lambda n: {"cost": 100, "version": n}, "version"),
        ({"cost": 100, "version": -50}, lambda n: {"cost": 100, "version": 2 * n}, "version"),
        ({"plan": "make me a good plan"}, lambda n: {"plan": f"Plan v{n} costs 100"}, "plan"),
        ("make me a good plan", lambda n: f"Plan {n} costs 100", "$"),
    ],
)
def test_a_stuck_plan_is_not_converging(root, lap, counter):
    found = laps([root, *map(lap, range(1, 7))])
    assert (found.trend, found.ignore) == ("steady", None)
    said = f"In the last 7 laps of t, only a counter moved ({counter})."
    assert describe_convergence(found).startswith(said)


def test_a_plan_that_got_stuck_is_no_longer_converging():
    found = report(lambda n, at: {"cost": max(100, 800 >> n), "version": n})
    assert found.trend == "steady"
    assert "By the end of the last 8 laps of t, only a counter" in describe_convergence(found)


@pytest.mark.parametrize("jump", [1, 2])
def test_one_jump_is_no_trend(jump):
    assert report(lambda n, at: {"cost": 7 * n + 900 * (n >= jump)}).trend == "steady"


@pytest.mark.parametrize("setting", ["repeats = 99", "must_deliver = true"])
def test_no_setting_is_offered_where_no_rule_would_cut(setting):
    found = laps([{"at": START + n * SECOND} for n in range(6)], f"[types.t]\n{setting}")
    assert (found.marked(Mark.CLOCK), found.ignore) == (["at"], None)


def test_no_setting_is_offered_for_laps_in_separate_lineages():
    memory = Memory(start='subject_limit = { events = 5, per = "1h" }')
    for _ in range(6):
        memory.wait("1s")
        memory.emit("start", data={"at": memory.now}, subject="s")
    assert (exhaustion(memory).marked(Mark.CLOCK), exhaustion(memory).ignore) == (["at"], None)


@pytest.mark.parametrize(
    ("rule", "answer", "has_hint", "progress"),
    [
        ("repeat", lambda n, at: {"at": at}, True, []),
        ("stall", lambda n, at: "same", True, []),
        ("stall", lambda n, at: {"at": at}, False, []),
        ("repeat", lambda n, at: "word " * n, False, ["answer"]),
    ],
)
def test_the_hint_allows_for_the_rest_of_the_cycle(rule, answer, has_hint, progress):
    memory = Memory("[budget]\ndepth = 10", a=f'rule = "{rule}"', b='mode = "observe"')
    cause = memory.emit("start", type="task")
    for n in range(6):
        memory.wait("1s")
        asked = memory.emit("a", cause, {"at": memory.now})
        cause = asked.token and memory.emit("b", asked, answer(n, memory.now), "answer")
    found = exhaustion(memory)
    assert (bool(found.ignore), found.marked(Mark.PROGRESS_IN)) == (has_hint, progress)


def test_a_list_that_is_cut_short_keeps_what_is_unexplained():
    found = report(lambda n, at: dict.fromkeys("abcdefghijkl", at) | {"z": n * n})
    assert (found.unexplained, found.has(Mark.MORE), len(found.paths)) == (["z"], True, 10)


def test_a_report_stored_by_an_older_release_keeps_its_hint():
    old = Convergence(type="t", laps=8, trend="steady", changed=(ChangedPath("at", 7),), ignore="x")
    assert describe_convergence(old).endswith("probably a loop in disguise. To catch it:\nx")


@pytest.mark.parametrize(
    "value", [lambda n, at: f"1990-05-1{n}", lambda n, at: f"synced at {iso(at)[:19]}"]
)
def test_a_date_or_a_time_is_no_counter(value):
    found = report(lambda n, at: {"note": value(n, at)}, gap=SECOND)
    assert (found.unexplained, found.marked(Mark.COUNTER), found.ignore) == (["note"], [], None)
