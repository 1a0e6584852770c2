import uuid

import pytest

from tests.support.memory import Memory, outcome


def laps(payloads, types=""):
    memory = Memory(f"[budget]\ndepth = {len(payloads) - 2}\n{types}")
    memory.chain(*payloads)
    return next(one for one in memory.latest_alarms() if one.kind == "exhaustion").convergence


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
    assert {one.path for one in found.changed} == {"at", field}


def test_names_that_may_be_data_are_not_shown():
    found = laps([{"by": {"someone@example.org": n, "tel5550100": n}} for n in range(4)])
    assert [one.path for one in found.changed] == ["by.*"]
