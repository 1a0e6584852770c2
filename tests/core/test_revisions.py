"""A policy that corrects a false loop holds for the lineages that are already under way."""

from random import Random

import pytest

from lockgroove.audit.forecast import forecast
from lockgroove.audit.replay import Range, replay
from lockgroove.audit.whatif import what_if
from lockgroove.topology import parse_topology
from tests.core.versioned import Versioned
from tests.support.memory import outcome, topology_text
from tests.support.recordings import MemoryRecording

LOOP = "suppressed-loop:loop"
RETRIES = "[types.retry]\nrepeats = 3"


def retried(memory, first=None):
    return memory.emit("b", memory.emit("start", data=first or {"n": 1}), {"n": 1}, "retry")


def parked_retry(memory, first=None):
    retry = retried(memory, first)
    memory.set_switch("a", stopped=True)
    assert memory.emit("a", retry, {"n": 1}).verdict.parked
    return retry


def predicted(memory, *extra, **settings):
    topology = parse_topology(topology_text(*extra, partitions=1, **settings))
    (result,) = what_if(MemoryRecording(memory), [topology], Range(), released_at=memory.now)
    return [(one.refused, one.outcome, one.reason) for one in result.parked]


def fix_and_release(memory, *extra, **settings):
    memory.change(*extra, partitions=1, **settings)
    memory.set_switch("a", stopped=False)
    return [(one.refused, one.outcome, one.reason) for one in memory.release("a")]


@pytest.mark.parametrize(("version", "ending"), [(1, "suppressed-loop"), (2, "delivered")])
def test_what_if_and_the_release_agree_once_the_retry_is_declared(version, ending):
    memory = Versioned(version)
    parked_retry(memory)
    said = predicted(memory, RETRIES)
    assert [one[1] for one in said] == [ending]
    assert fix_and_release(memory, RETRIES) == said
    assert predicted(memory, RETRIES) == []
    assert replay(MemoryRecording(memory), Range()).mismatches == 0


def test_an_event_that_was_on_its_way_during_the_fix_passes_and_repeats_still_bound_it():
    memory = Versioned(2)
    last = retried(memory)
    memory.change(RETRIES, partitions=1)
    ends = []
    for _ in range(4):
        placed = memory.emit("a", last, {"n": 1})
        last = memory.emit("b", placed, {"n": 1}, "retry")
        ends += outcome(placed), outcome(last)
    assert ends == ["delivered"] * 7 + ["budget-exhausted:repeats"]


def test_a_poll_that_is_not_on_the_lap_excuses_nothing():
    memory = Versioned(2)
    first = memory.emit("a", retried(memory), "same", "other")
    memory.change(RETRIES, partitions=1)
    assert outcome(memory.emit("a", first, "same", "other")) == LOOP


@pytest.mark.parametrize(
    ("before", "after", "ending"),
    [
        ('ignore = ["try"]', "", "delivered"),
        ('only = ["n"]', 'only = ["n", "try"]', "delivered"),
        ('only = ["n"]', "", "delivered"),
        ('ignore = ["try"]', 'ignore = ["try", "at"]', "suppressed-loop"),
        ('only = ["n", "m"]', 'only = ["n"]', "suppressed-loop"),
        ('ignore = ["try"]', 'ignore = ["try"]\n[types.u]\nonly = ["n"]', "suppressed-loop"),
    ],
)
def test_an_old_match_is_no_proof_once_more_of_the_payload_counts(before, after, ending):
    memory = Versioned(2, f'[types."t*"]\n{before}')
    parked_retry(memory, {"n": 1, "try": 0})
    said = predicted(memory, f'[types."t*"]\n{after}')
    assert [one[1] for one in said] == [ending]
    assert fix_and_release(memory, f'[types."t*"]\n{after}') == said


def test_a_true_loop_gains_only_one_lap_from_a_correction():
    memory = Versioned(2)
    root = memory.emit("start", data=1)
    memory.change(partitions=1, a='subject_from = "id"')
    again = memory.emit("a", root, 1)
    assert [outcome(again), outcome(memory.emit("a", again, 1))] == ["delivered", LOOP]


POLICIES = [
    "",
    RETRIES,
    '[types.t]\nignore = ["try"]',
    '[types.t]\nonly = ["n"]\n[budget]\nevents = 6',
    "[types.t]\nrepeats = 1\n[budget]\ndepth = 4",
]
RULES = ["", 'rule = "relay"', 'rule = "stall"', "rounds = 2"]


@pytest.mark.parametrize("seed", range(40))
def test_every_forecast_is_what_the_release_then_does(seed):
    random = Random(seed)
    memory = Versioned(1 + seed % 2, random.choice(POLICIES))
    delivered = [memory.emit("start", data={"n": n, "try": 0}) for n in range(3)]
    for step in range(40):
        if step == 25:
            memory.set_switch("a", stopped=True)
        data = {"n": random.randrange(2), "try": random.randrange(2)}
        wiring, type = random.choice("aab"), random.choice(["t", "t", "retry"])
        judged = memory.emit(wiring, random.choice(delivered[-4:]), data, type)
        delivered += [judged] * bool(judged.token)
    fix, rule = random.choice(POLICIES), random.choice(RULES)
    rule = "" if "relay" in rule and memory.policy.version.number == 1 else rule

    said = predicted(memory, fix, a=rule)
    memory.change(fix, partitions=1, a=rule)
    tried = forecast(MemoryRecording(memory), memory.parked("a"), memory.now, is_granted=False)
    assert said
    assert [(one.refused, one.outcome, one.reason) for one in tried] == said
    assert fix_and_release(memory, fix, a=rule) == said
