"""Days of posting to each kind of endpoint, on a pretend clock."""

import random
from itertools import pairwise

import pytest

from lockgroove.notifier.answers import failure_of
from lockgroove.notifier.bookmark import Bookmark, EndpointTrouble, as_runs
from lockgroove.notifier.schedule import MOST_HELD, Backoff, Letter, PostSchedule

HOUR = 3600


class Run:
    def __init__(self, answer, alarms=0):
        """`answer` gives a status, or that and a Retry-After, for an alarm's number."""
        self.answer, self.now, self.added = answer, 0.0, 0
        self.schedule = PostSchedule(Backoff())
        self.posts, self.accepted = [], []
        self.add(alarms)

    def add(self, count=1):
        for offset in range(self.added, self.added + count):
            self.schedule.add(Letter(offset, None))
        self.added += count
        return self

    def go(self, seconds, step=0.25):
        end = self.now + seconds
        while self.now < end:
            letter = self.schedule.next(self.now)
            self.now += 0.01 if letter else step
            if letter:
                self._post(letter)
        return self

    def _post(self, letter):
        answer = self.answer(letter.offset)
        status, wait = answer if isinstance(answer, tuple) else (answer, "")
        self.posts.append((self.now, letter.offset))
        if failure := failure_of(status, {"retry-after": wait}, None):
            self.schedule.failed(letter, failure, self.now)
        else:
            self.schedule.accepted(letter)
            self.accepted.append(letter.offset)

    @property
    def gaps(self):
        return [later - earlier for (earlier, _), (later, _) in pairwise(self.posts)]

    @property
    def set_aside(self):
        runs = self.schedule.runs_set_aside()
        return [one for first, last, _ in runs for one in range(first, last + 1)]


@pytest.mark.parametrize("status", [500, 301, 429])
def test_the_wait_doubles_with_jitter_up_to_five_minutes(status):
    gaps = Run(lambda _: status, 1).go(2 * HOUR).gaps
    for number, gap in enumerate(gaps):
        full = min(2**number, 300)
        assert 0.8 * full <= gap <= full + 0.3
    assert len({round(gap) for gap in gaps[10:]}) > 3


@pytest.mark.parametrize("status", [429, 503, 500, 302])
def test_retry_after_holds_back_every_alarm(status):
    run = Run(lambda _: (status, "30"), 20).go(170)
    assert len(run.posts) == 6
    assert min(run.gaps) >= 30


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_an_endpoint_under_load_is_throttled_however_many_alarms_wait(status):
    run = Run(lambda _: status, 500).go(HOUR)
    assert min(run.gaps[6:]) >= 48
    assert run.set_aside == []


def test_nothing_is_posted_after_a_410():
    run = Run(lambda _: 410, 3).go(100 * HOUR, step=60).add().go(HOUR, step=60)
    assert (len(run.posts), run.schedule.oldest_waiting, run.set_aside) == (1, 0, [])


@pytest.mark.parametrize("status", [301, 400, 403, 404, 413, 422, 429, 500, 502])
def test_an_alarm_that_is_always_refused_is_set_aside_and_tried_for_three_days(status):
    run = Run(lambda number: status if number == 1 else 200, 5).go(15)
    assert (run.accepted, run.set_aside) == ([0, 2, 3, 4], [1])
    assert run.schedule.oldest_waiting is None
    run.go(200 * HOUR, step=30)
    assert 60 * HOUR < run.posts[-1][0] < 76 * HOUR
    assert run.set_aside == [1]


@pytest.mark.parametrize(("status", "within"), [(500, 1), (502, 61)])
def test_a_new_alarm_does_not_wait_for_a_refused_ones_long_backoff(status, within):
    run = Run(lambda number: 200 if number else status, 1).go(HOUR)
    assert run.add().go(within).accepted == [1]


@pytest.mark.parametrize("aside", [[], [0]])
def test_turns_go_on_though_the_notifier_restarts_after_every_post(aside):
    failures, last_tried, was_set_aside, posted = 0, -1, False, []
    while 3 not in posted and len(posted) < 20:
        backoff = Backoff(failures)
        schedule = PostSchedule(backoff, last_tried, was_set_aside)
        for offset in range(4):
            (schedule.set_aside if offset in aside else schedule.add)(Letter(offset, None))
        letter = schedule.next(0)
        posted.append(letter.offset)
        schedule.failed(letter, failure_of(500, {"retry-after": "30"}, None), 0)
        failures, was_set_aside = backoff.failures, letter.due is not None
        last_tried = last_tried if was_set_aside else letter.offset
    assert posted == ([0, 1, 0, 1, 0, 1, 0, 2, 0, 3] if aside else [0, 0, 0, 1, 2, 3])


def test_many_refused_alarms_in_a_row_block_nothing():
    run = Run(lambda number: 500 if number < 300 else 200, 303).go(10)
    assert run.accepted == [300, 301, 302]
    assert run.set_aside == list(range(300))


def test_a_short_outage_keeps_the_order():
    run = Run(lambda _: 503 if len(run.posts) < 2 else 200, 4)
    assert run.go(5).accepted == [0, 1, 2, 3]


@pytest.mark.parametrize("status", [400, 401, 404, 500, 503])
def test_an_endpoint_that_refuses_everything_gets_it_all_when_it_is_mended(status):
    run = Run(lambda _: status, 200).go(100 * HOUR, step=10)
    assert (run.schedule.oldest_waiting, run.set_aside) == (0, [])
    assert min(run.gaps[-100:]) >= 240
    run.answer = lambda _: 200
    first, *rest = run.go(310).accepted
    assert rest == [number for number in range(200) if number != first]
    assert (run.schedule.oldest_waiting, run.set_aside) == (None, [])


@pytest.mark.parametrize("seed", range(5))
def test_whatever_the_answers_each_alarm_is_accepted_once_or_still_owed(seed):
    chance = random.Random(seed)
    run = Run(lambda _: chance.choice([200, 200, 400, 500, 502, (429, "7")]))
    for _ in range(100):
        run.add(chance.randrange(4)).go(chance.randrange(20))
        oldest = run.schedule.oldest_waiting
        passed = range(run.added if oldest is None else oldest)
        assert set(passed) == {*run.accepted, *run.set_aside}
    run.answer = lambda _: 200
    assert sorted(run.go(30 * HOUR, step=30).accepted) == list(range(run.added))


def test_a_bookmark_fits_a_commit_and_covers_all_that_is_set_aside():
    offsets = [10**15 + number**2 for number in range(2 * MOST_HELD)]
    why = "ChunkedEncodingError"
    trouble = EndpointTrouble(
        address_hash="a" * 16,
        why=why,
        since=10**13,
        not_before=10**13,
        failures=10**9,
        last_tried=10**16,
    )
    encoded = Bookmark(trouble=trouble, set_aside=as_runs(dict.fromkeys(offsets, why))).encode()
    assert len(encoded) < 4096
    assert set(map(Bookmark.decode(encoded).why_set_aside, offsets)) == {why}


@pytest.mark.parametrize("metadata", [None, "", "reset by hand", "[]"])
def test_an_offset_without_a_bookmark_owes_nothing(metadata):
    assert Bookmark.decode(metadata) == Bookmark()
