"""What a lineage has left, and what stays spent."""

import pytest

from lockgroove.core.model.verdict import BudgetLeft
from tests.support.memory import Memory, outcome

PAGES = "[types.page]\nmust_deliver = true\n"


def budget(**limits):
    limits = {"depth": 9, "events": 9, "tokens": 9, "cost": 9} | limits
    return PAGES + "[budget]\n" + "\n".join(f"{name} = {one}" for name, one in limits.items())


@pytest.mark.parametrize(
    ("spent", "left"),
    [
        ("events", BudgetLeft(8, 0, "7", "7")),
        ("tokens", BudgetLeft(8, 7, "0", "7")),
        ("cost", BudgetLeft(8, 7, "7", "0")),
    ],
)
def test_nothing_is_left_of_a_spent_budget_though_its_limit_was_raised(spent, left):
    memory = Memory(budget(**{spent: 1}))
    root = memory.emit("start")
    refused = memory.emit("a", root, spenttokens="2", spentcost="2")
    assert outcome(refused) == f"budget-exhausted:{spent}"
    memory.change(budget())
    assert memory.emit("a", root, type="page").verdict.left == left


def test_no_depth_is_left_at_the_limit():
    judged = Memory(budget(depth=2)).chain(0, 1, 2)
    assert [one.verdict.left.depth for one in judged] == [2, 1, 0]


def test_evidence_gives_each_wirings_share():
    memory = Memory(budget(depth=1), a="charge = { tokens = 2, cost = 0.5 }")
    shares = memory.chain(0, 1, 2)[-1].verdict.evidence.spending
    assert [(one.wiring, one.tokens, one.cost) for one in shares] == [
        ("start", "0", "0"),
        ("a", "4", "1"),
    ]


def test_a_branch_that_overran_depth_and_rounds_is_not_reopened_by_observe_mode():
    memory = Memory(budget(depth=1), a="rounds = 1")
    _, cause, refused = memory.chain(0, 1, 2)
    memory.change(budget(), a='rounds = 1\nmode = "observe"')
    assert outcome(memory.emit("a", cause)) == "delivered:depth"
    memory.change(budget(), a="rounds = 5")
    assert outcome(refused) == outcome(memory.emit("a", cause)) == "budget-exhausted:depth"
