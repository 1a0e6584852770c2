import pytest

from lockgroove.core.judge import expiry
from lockgroove.core.model.durations import DAY
from lockgroove.core.model.journal import Tick
from tests.support.memory import START, Memory, event, outcome


@pytest.mark.parametrize("ticks", [True, False])
def test_a_late_child_keeps_depth_and_spending_but_not_the_path(ticks):
    memory = Memory("[budget]\ncost = 10", a="charge.cost = 1")
    memory.emit("start", data="resent", id="r")
    *_, tip = memory.chain(0, 1, 2)
    if ticks:
        memory.wait("8d")
    else:
        memory.now += 8 * 86_400_000
    late = memory.emit("a", tip, 0)
    assert (outcome(late), late.verdict.depth, late.verdict.left.cost) == ("delivered", 3, "7")
    assert outcome(memory.emit("a", late, 0)) == "suppressed-loop:loop"
    assert outcome(memory.emit("start", data="resent", id="r")) == "delivered"


def test_activity_and_a_refusal_each_keep_the_paths():
    memory = Memory()
    active, (refusing, _) = memory.emit("start", data=0), memory.chain(0, 0)
    for _ in range(5):
        memory.wait("6d")
        active = memory.emit("a", active)
    assert {outcome(memory.emit("a", cause, 0)) for cause in (active, refusing)} == {
        "suppressed-loop:loop"
    }


def test_an_old_token_expires_though_its_lineage_lives():
    memory = Memory()
    root = memory.emit("start")
    memory.wait("89d")
    child = memory.emit("a", root)
    memory.wait("2d")
    assert outcome(memory.emit("a", root)) == "rejected:expired-cause"
    assert memory.emit("start", root).verdict.depth == 0
    assert outcome(memory.emit("a", child)) == "delivered"


def test_in_the_end_everything_is_forgotten():
    extra = '[budget]\ndepth = 2\nrate = { events = 1, per = "1s" }'
    memory = Memory(extra, start='subject_limit = { events = 2, per = "1h" }')
    memory.chain(0, 1, 2, 3)
    revived, _, _ = [memory.emit("start", subject="s", id=f"{n}") for n in range(3)]
    memory.emit("a", id="orphan")
    memory.wait("10d")
    memory.emit("a", revived, id="late")
    memory.wait("89d")
    assert len(memory.stored()) > 2
    memory.wait("2d")
    assert set(memory.stored()) == {b"h", b"p"}


def test_one_tick_does_a_bounded_amount_of_work(monkeypatch):
    monkeypatch.setattr(expiry, "WORK_PER_TICK", 20)
    memory = Memory(partitions=1)
    memory.chain(*range(200))
    sizes = [len(memory.stored())]
    while memory.states[0].timers.next_due() is not None:
        memory.append(0, Tick(memory.now + 10**10))
        sizes.append(len(memory.stored()))
    assert sizes[-1] == 2
    assert len(sizes) > 10


def test_a_lineage_ends_at_once_however_long_deleting_it_takes(monkeypatch):
    monkeypatch.setattr(expiry, "WORK_PER_TICK", 1)
    memory = Memory(partitions=1)
    root, *_ = memory.chain(0, 1, 2)
    memory.append(0, Tick(START + 91 * DAY))
    assert memory.lineage(root) is None
    assert len(memory.stored()) > 2


def test_one_tick_forgets_a_bounded_number_of_subjects(monkeypatch):
    monkeypatch.setattr(expiry, "WORK_PER_TICK", 20)
    memory = Memory(start='subject_limit = { events = 1, per = "1s" }', partitions=1)
    memory.post("start", [event(subject=f"{number}") for number in range(300)])
    left = []
    for _ in range(2):
        memory.append(0, Tick(START + 1000))
        left.append(sum(key.startswith(b"s") for key in memory.stored()))
    assert left[0] > 0 == left[1]


@pytest.mark.parametrize("ticks", [True, False])
@pytest.mark.parametrize(("extra", "expected"), [(0, "suppressed-loop:loop"), (1, "delivered")])
def test_paths_last_for_exactly_the_retention(ticks, extra, expected):
    memory = Memory()
    root = memory.emit("start", data=0)
    memory.advance(START + 7 * DAY + extra, expire=ticks)
    assert outcome(memory.emit("a", root, 0)) == expected


def test_counters_last_for_exactly_the_token_lifetime():
    memory = Memory(partitions=1)
    root = memory.emit("start")
    memory.advance(START + 90 * DAY)
    memory.append(0, Tick(memory.now))
    assert memory.lineage(root).total.events == 1
    memory.wait("1ms")
    assert memory.lineage(root) is None


def test_a_root_with_a_refusal_is_known_for_a_resend_as_long_as_its_counters_last():
    memory = Memory()
    memory.emit("a", memory.emit("start", data=0, id="r"), 0)
    memory.now += 90 * DAY
    assert outcome(memory.emit("start", data=0, id="r")) == "rejected:duplicate"
    memory.now += 1
    assert outcome(memory.emit("start", data=0, id="r")) == "delivered"


def test_forgetting_a_root_spares_a_later_one_with_the_same_id():
    memory = Memory()
    memory.emit("start", data=0, id="r")
    memory.now += 8 * DAY
    later = memory.emit("start", data=0, id="r")
    memory.wait("1s")
    resent = memory.emit("start", data=0, id="r")
    assert (outcome(later), outcome(resent)) == ("delivered", "rejected:duplicate")
    assert resent.verdict.repeats_event == later.verdict.event


def test_the_paths_of_a_revived_lineage_expire_again():
    memory = Memory()
    tip = memory.emit("start", data=0)
    for _ in range(3):
        memory.wait("8d")
        tip = memory.emit("a", tip, 0)
        assert outcome(tip) == "delivered"


def test_a_spent_budget_keeps_the_paths_though_nothing_was_refused():
    memory = Memory("[budget]\ncost = 1\n[types.page]\nmust_deliver = true")
    root = memory.emit("start", data=0)
    assert outcome(memory.emit("a", root, type="page", spentcost="2")) == "delivered:cost"
    memory.wait("8d")
    assert outcome(memory.emit("a", root, 0)) == "suppressed-loop:loop"


def test_a_source_joins_a_lineage_whose_paths_have_expired():
    memory = Memory()
    root = memory.emit("start", data=0)
    memory.wait("8d")
    late = memory.emit("start", root, 0)
    assert (outcome(late), late.verdict.cause) == ("delivered", root.verdict.event)


@pytest.mark.parametrize(
    ("wiring", "ticked", "expected", "depth"),
    [
        ("a", 90 * DAY, "delivered", 1),
        ("a", 90 * DAY + 1, "rejected:expired-cause", 0),
        ("start", 90 * DAY, "delivered", 1),
        ("start", 90 * DAY + 1, "delivered", 0),
    ],
)
@pytest.mark.parametrize("lineage_lives", [True, False])
def test_a_record_that_comes_behind_a_tick_is_as_old_as_the_tick(
    wiring, ticked, expected, depth, lineage_lives
):
    memory = Memory(partitions=1)
    root = memory.emit("start")
    memory.wait("1d")
    if lineage_lives:
        memory.emit("b", root)
    memory.append(0, Tick(START + ticked))
    late = memory.emit(wiring, root)
    assert (outcome(late), late.verdict.depth) == (expected, depth)
    assert late.verdict.via == ("header" if depth and wiring == "start" else None)
