"""What waits for a handler: its order, its turns, its memory and what a next owner is told."""

import random
from collections import Counter
from queue import Queue
from threading import Event
from types import SimpleNamespace

import pytest

from lockgroove.runtime.backlog import A_CROWD, Backlog
from lockgroove.runtime.lanes import Lanes
from lockgroove.runtime.progress import Progress


def order_of(jobs, withdrawn=()):
    """Each job is (key, crowd, name), and one lane runs them."""
    done = Queue()
    lanes = Lanes("test", 1, done.put)
    lanes.pause(paused=True)
    for job in jobs:
        lanes.submit(*job)
    assert lanes.withdraw(lambda name: name in withdrawn) == list(withdrawn)
    lanes.pause(paused=False)
    order = [done.get(timeout=10) for _ in range(len(jobs) - len(withdrawn))]
    lanes.close()
    return order


def test_ordinary_jobs_run_as_they_came():
    jobs = [(key, None, number) for number, key in enumerate("aaabacbbd")]
    assert order_of(jobs) == list(range(9))
    assert order_of(jobs, withdrawn=[0, 3, 4]) == [1, 2, 5, 6, 7, 8]


def test_crowds_share_every_other_turn():
    jobs = [(f"{crowd}{n}", crowd, f"{crowd}{n}") for crowd in "xy" for n in range(3)]
    jobs += [(n, None, n) for n in range(3)]
    assert order_of(jobs) == [0, "x0", 1, "y0", 2, "x1", "y1", "x2", "y2"]


def test_a_key_keeps_its_order_between_a_crowd_and_the_rest():
    jobs = [("k", "x", "x0"), ("k", "x", "x1"), ("k", None, "same key"), ("j", None, "other")]
    assert order_of(jobs) == ["other", "x0", "x1", "same key"]


def test_a_slow_key_holds_up_no_other_while_a_lane_is_idle():
    done, go_on = Queue(), Event()

    def work(name):
        if name == "slow":
            go_on.wait(30)
        done.put(name)

    lanes = Lanes("test", 2, work)
    for key, name in [("k", "slow"), ("k", "after it"), *enumerate(range(20))]:
        lanes.submit(key, None, name)
    assert [done.get(timeout=10) for _ in range(20)] == list(range(20))
    go_on.set()
    assert [done.get(timeout=10) for _ in range(2)] == ["slow", "after it"]
    lanes.close()


def judged(root):
    record = SimpleNamespace(key=None, subject=None)
    return SimpleNamespace(verdict=SimpleNamespace(root=root), record=record)


def test_a_crowd_keeps_bounded_payloads_and_does_not_fill_its_partition():
    backlog, progress = Backlog(), Progress(0)
    jobs = [backlog.add(("t", 0), n, progress, judged("r"), 10_000) for n in range(20_000)]
    assert Counter(job.crowd for job in jobs) == {None: A_CROWD, "r": 20_000 - A_CROWD}
    assert sum(job.size for job in jobs if job.judged) < 17 << 20
    assert backlog.load(progress) < 0.1
    for job in jobs:
        backlog.finish(job)
    assert backlog.load(progress) == 0
    again = [backlog.add(("t", 0), n, progress, judged("r"), 1) for n in range(A_CROWD + 1)]
    assert (again[0].crowd, again[-1].crowd, bool(again[-1].judged)) == (None, "r", True)


def test_many_small_lineages_fill_a_partition():
    backlog, progress = Backlog(), Progress(0)
    for offset in range(10_000):
        assert backlog.load(progress) < 1
        backlog.add(("t", 0), offset, progress, judged(str(offset)), 1)
    assert backlog.load(progress) == 1


def test_progress_remembers_what_finished_out_of_order_through_two_owners():
    first = Progress(10)
    for offset in range(10, 20):
        first.begin(offset, 1)
    first.next = 22
    for offset in (10, 12, 13, 17):
        first.finish(offset)
    second = Progress(*first.checkpoint())
    third = Progress(*second.checkpoint())
    to_do = [offset for offset in range(third.next, 24) if not third.is_finished(offset, "r")]
    assert to_do == [11, 14, 15, 16, 18, 19, 22, 23]


def test_what_overtook_a_long_crowd_is_not_handled_again():
    first = Progress(0)
    for offset in range(100, 40_000, 2):
        first.begin(offset, 1, "crowd")
    first.next = 40_000
    offset, metadata = first.checkpoint()
    assert (offset, metadata) == (100, "1:0,39900,;crowd@100")
    second = Progress(offset, metadata)
    roots = ("crowd", "other")
    to_do = [at for at in range(100, 40_000) if not second.is_finished(at, roots[at % 2])]
    assert to_do == list(range(100, 40_000, 2))


@pytest.mark.parametrize("seed", range(30))
def test_no_change_of_owner_skips_an_unfinished_event(seed):
    dice = random.Random(seed)
    roots = dice.choices(["x" * dice.choice([1, 4000]), "y", *map(str, range(5))], k=3000)
    handled, checkpoint = set(), (0, "")
    for last in [False] * 6 + [True]:
        backlog, progress, jobs = Backlog(), Progress(*checkpoint), []
        end = len(roots) if last else dice.randint(progress.next, len(roots))
        for offset in range(progress.next, end):
            if not progress.is_finished(offset, roots[offset]):
                jobs.append(backlog.add(("t", 0), offset, progress, judged(roots[offset]), 1))
        progress.next = end
        for job in jobs if last else dice.sample(jobs, dice.randint(0, len(jobs))):
            backlog.finish(job)
            handled.add(job.offset)
        checkpoint = progress.checkpoint()
        assert len(checkpoint[1]) <= 4096
    assert handled == set(range(len(roots)))
