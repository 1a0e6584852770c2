import pytest

from lockgroove.core.judge import expiry
from lockgroove.core.model.journal import Tick
from tests.support.memory import Memory, outcome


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
    while expiry.next_due(memory.states[0]) is not None:
        memory.append(0, Tick(memory.now + 10**10))
        sizes.append(len(memory.stored()))
    assert sizes[-1] == 2
    assert len(sizes) > 10
