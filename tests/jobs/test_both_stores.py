"""Every test here runs on the file store and on the Kafka store."""

from collections import Counter
from itertools import count

import pytest

from lockgroove import LockgrooveError
from tests.jobs.bench import START, acts


def test_a_first_run_over_a_year_of_history_acts_on_nothing(bench):
    bench.wait(milliseconds=500)
    loop, history = bench.loop(), [bench.item(day, days=day) for day in range(365)]
    assert acts(loop, history) == []
    same_second = {"id": "new", "time": START}
    assert acts(loop, [*history, same_second]) == ["new"]


def test_a_backfill_needs_a_dry_run_of_its_range_and_respects_cooldowns(bench):
    loop = bench.started(cooldown="14d")
    assert acts(loop, [bench.item("new", "ann")]) == ["new"]
    history = [bench.item(id, who, days=9) for id, who in enumerate(["ann", "bob", "bob"])]
    with pytest.raises(LockgrooveError, match="dry run"):
        acts(loop, history, since="10d")
    with loop.run(since="10d", dry_run=True) as run:
        assert [item for item in run.due(history)] == []  # noqa: C416
    assert run.would_act == [history[1]]
    with pytest.raises(LockgrooveError, match="dry run"):
        acts(loop, history, since="20d")
    assert acts(loop, history, since="10d") == [1]
    with pytest.raises(LockgrooveError, match="dry run"):
        acts(loop, history, since="10d")


def test_a_reset_keeps_cooldowns_and_counters(bench):
    loop = bench.started(cooldown="14d", max_attempts=5)
    acts(loop, [bench.item(1, "ann")])
    loop.reset()
    status = loop.status("ann")
    assert (status.cursor, status.handled, status.key.attempts) == (None, 0, 1)
    assert acts(loop, []) == acts(loop, [bench.item(2, "ann")]) == []


def test_a_tie_with_the_cursor_is_neither_lost_nor_repeated(bench):
    loop, first, second = bench.started(), bench.item(1), bench.item(2)
    assert acts(loop, [first, first]) == [1]
    bench.wait(days=1)
    assert acts(loop, [first, second]) == [2]
    for _ in range(3):
        bench.wait(days=40)
        assert acts(loop, [first, second]) == []
    assert loop.status().handled == 0


def test_an_item_from_the_future_hides_no_other_and_is_remembered_until_its_time(bench):
    loop, early = bench.started(), bench.item("early", days=-100)
    assert acts(loop, [early]) == ["early"]
    for day in range(3):
        bench.wait(days=45)
        assert acts(loop, [early, bench.item(day)]) == [day]


def test_a_failed_item_is_tried_again_and_holds_the_cursor(bench):
    loop, items = bench.started(), [bench.item(1, minutes=5), bench.item(2)]
    cursor = loop.status().cursor
    assert acts(loop, items, failing=[1]) == [2]
    assert loop.status().cursor == cursor
    assert acts(loop, items) == [1]
    assert loop.status().cursor == "2030-01-01T01:00:00.000Z"


@pytest.mark.parametrize(("error", "again"), [(ValueError, [1, 2]), (KeyboardInterrupt, [2])])
def test_an_error_fails_the_item_and_an_interrupt_leaves_it_in_flight(bench, error, again):
    loop, items = bench.started(wait="1ms"), [bench.item(1), bench.item(2)]
    with pytest.raises(error), loop.run() as run:  # noqa: PT012
        for _ in run.due(items):
            raise error("ann@example.com")
    assert "example" not in run.line
    assert acts(loop, items) == again


def test_a_cooldown_defers_an_item_and_attempts_stop_an_entity(bench):
    loop = bench.started(cooldown="60d", max_attempts=2)
    items = [bench.item(n, "ann", minutes=9 - n) for n in range(3)] + [bench.item("other")]
    assert acts(loop, items) == [0, "other"]
    bench.wait(days=59)
    with loop.run() as run:
        assert run.since == items[1]["time"]
    assert acts(loop, items) == []
    bench.wait(days=1)
    assert acts(loop, items) == [1]
    bench.wait(days=999)
    assert acts(loop, [*items, bench.item(9, "ann")]) == []


def test_a_run_that_stops_early_loses_nothing(bench):
    loop, items = bench.started(), [bench.item(n, minutes=n) for n in range(4)]
    with loop.run() as run:
        assert [item["id"] for item in run.due(items, limit=1)] == [0]
    with loop.run() as run:
        assert next(iter(run.due(items)))["id"] == 1
    assert loop.status("1").key.in_flight
    loop.resolve("1", acted=True)
    with pytest.raises(LockgrooveError, match="as it comes"), loop.run() as run:
        list(run.due(items))
    assert acts(loop, items) == [2, 3]


@pytest.mark.parametrize("ids", [[8, 9, 10, 11], ["z", "k", "m", "a"]])
def test_a_cursor_can_be_a_last_id(bench, ids):
    loop, items = bench.loop(cursor="id"), [{"id": id} for id in ids]
    assert acts(loop, items[:2]) == []
    assert acts(loop, items[:3]) == ids[2:3]
    bench.wait(days=99)
    assert acts(loop, items) == ids[3:]
    assert acts(loop, items) == []
    assert loop.status().cursor == str(ids[3])


def test_after_the_window_the_state_is_small_again(bench):
    loop = bench.started(cooldown="14d")
    items = [bench.item(n, seconds=n % 2) for n in range(20)]
    assert len(acts(loop, items)) == 20
    bench.wait(days=31)
    assert acts(loop, items) == acts(loop, items) == []
    status = loop.status()
    assert (status.handled, status.cooldowns, status.counters) == (0, 0, 0)


@pytest.mark.parametrize(
    ("acting", "findings"),
    [((), ["never-acts"]), (range(10), ["always-acts"]), ((2, 7), [])],
)
def test_vanity_loops_are_reported_and_a_healthy_one_is_not(bench, acting, findings):
    loop = bench.started(cooldown="1d")
    for number in range(10):
        acts(loop, [bench.item(number, "ann")] * (number in acting))
        bench.wait(days=1)
    assert [finding.kind for finding in loop.report().findings] == findings


def test_a_kill_at_any_step_neither_repeats_nor_drops_an_item(bench):
    size = 2 if bench.kind == "files" else 1  # Each step costs a process, and on Kafka a topic.
    items, left = [{"id": f"item-{n}", "time": "2100-01-01"} for n in range(size)], Counter()
    for step in count(1):
        name = f"step-{step}"
        loop = bench.loop_of_job(name)
        acts(loop, [])
        if bench.job(name, step, len(items)).wait() == 0:
            break
        done = bench.acted_by_job(name)
        with loop.run() as run:
            done += [item["id"] for item in run.due(items)]
        assert len(done) == len(set(done))
        for item in items:
            if loop.status(item["id"]).key.in_flight:
                assert run.in_flight
                left[item["id"] in done] += 1
                loop.resolve(item["id"], acted=item["id"] in done)
        assert sorted(done + acts(loop, items)) == [item["id"] for item in items]
        assert loop.status("item-0").key.attempts == 1
    assert left[True]
    assert left[False]


def test_ten_racing_runs_act_once_on_each_item(bench):
    acts(bench.loop_of_job("race"), [])
    assert [job.wait() for job in [bench.job("race", 0, 30) for _ in range(10)]] == [0] * 10
    assert sorted(bench.acted_by_job("race")) == sorted(f"item-{n}" for n in range(30))
    assert bench.loop_of_job("race").report().runs == 10


def test_an_id_loop_that_began_with_an_empty_list_does_not_act_on_history(bench):
    loop = bench.started(cursor="id")
    assert acts(loop, [bench.item("old", days=5), bench.item("new")]) == ["new"]


def test_a_run_reports_at_once_what_it_has_itself_left_in_flight(bench):
    with bench.started().run() as run:
        for _ in run.due([bench.item(1)]):
            run.abandon()
    assert len(run.in_flight) == 1
    assert "left-in-flight=1" in run.line
