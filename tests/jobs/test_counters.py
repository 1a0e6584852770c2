"""Entities that `max_attempts` dropped. A test that takes `bench` runs on both stores."""

import json

import pytest

from lockgroove import Files, LockgrooveError, Loop
from tests.jobs.bench import acts


def test_a_dropped_entity_is_listed_until_its_counter_is_cleared(bench):
    loop = bench.started(max_attempts=1, cooldown="1d")
    assert acts(loop, [bench.item(1, "ann"), bench.item(2, "bob")]) == [1, 2]
    late = bench.item(3, "ann")
    acts(loop, [late], dry_run=True)
    assert loop.report().dropped == []
    with loop.run() as run:
        assert [item["id"] for item in run.due([late])] == []
    assert run.dropped == [late]
    bench.wait(hours=2)
    report = bench.loop().report()  # It need not be told the limit.
    (one,) = report.dropped
    assert (one.attempts, one.last_dropped, report.findings) == (1, "2030-01-01T01:00:00.000Z", [])
    assert loop.status("ann").key.dropped == one.last_dropped
    assert loop.report(since="1h").dropped == []

    assert loop.clear_counter("ann") == 1
    assert loop.report().dropped == []
    items = [bench.item(4, "ann"), bench.item(5, "bob")]
    assert acts(loop, items) == []
    bench.wait(days=1)
    assert acts(loop, items) == [4]


def test_the_key_in_the_report_clears_the_counter(bench):
    loop = bench.started(max_attempts=1)
    acts(loop, [bench.item(n, "ann@example.com") for n in range(2)])
    listed = bench.cli("report").stdout
    assert "example" not in listed
    key = listed.split("dropped: ")[1].split()[0]
    assert "Cleared 1 attempt" in bench.cli("clear-counter", key).stdout
    assert "has no counter" in bench.cli("clear-counter", key, status=1).stderr
    assert loop.status("ann@example.com").key.attempts == 0


def test_a_counter_is_kept_while_an_action_could_write_it_back(bench):
    loop = bench.started(max_attempts=2)
    with loop.run() as run:
        for item in run.due([bench.item(n, "ann") for n in range(2)]):
            run.abandon() if item["id"] else run.done()
    with pytest.raises(LockgrooveError, match="keeps its counter"):
        loop.clear_counter("ann")
    loop.resolve("ann", acted=True)
    assert loop.clear_counter("ann") == 2


def test_a_counter_written_by_hand_is_listed_and_cleared_by_name(tmp_path):
    file, counters = tmp_path / "job.json", {"ann_attempts": 2, "bob_attempts": 2, "runs": 7}
    file.write_text(json.dumps({"cursor": "2026-07-01", "counters": counters}))
    loop = Loop("job", max_attempts=2, store=Files(tmp_path))
    assert acts(loop, [{"id": id, "time": "2026-07-02"} for id in ("ann", "bob")]) == []
    assert [one.entity for one in loop.report().dropped] == ["ann", "bob"]
    loop.clear_counter("ann")
    state = json.loads(file.read_text())
    assert state["counters"] == {"bob_attempts": 2, "runs": 7}
    state["counters"]["bob_attempts"] = 1
    file.write_text(json.dumps(state))
    assert loop.report().dropped == []
