"""The judge against `naive_walk`, on random branching lineages."""

import random

import pytest

from tests.core.naive_walk import Auditor
from tests.support.memory import Memory, outcome


def deployment_for(auditor):
    def wiring(name):
        return f'rule = "{auditor.rules[name]}"\nstall_after = {auditor.stall_after}\n'

    return Memory(
        f"[budget]\ndepth = {auditor.depth}\nevents = {auditor.events}\ncost = {auditor.cost}\n"
        f"[types.poll]\nrepeats = {auditor.repeats}\n[types.page]\nmust_deliver = true",
        a=wiring("a") + f"rounds = {auditor.rounds}",
        b=wiring("b") + "charge.cost = 0.1",
    )


def play(seed):
    dice = random.Random(seed)
    auditor = Auditor(dice)
    memory, values, depth_first = (
        deployment_for(auditor),
        dice.choice([2, 5, 60]),
        dice.random() ** 0.2,
    )
    types = dice.choice([["t"], ["t"] * 8 + ["poll", "page"]])
    nodes = [(memory.emit("start", data=0), [("start", ("t", 0))])]
    for _ in range(250):
        cause, path = nodes[-1] if dice.random() < depth_first else dice.choice(nodes)
        wiring, key = dice.choice("ab"), (dice.choice(types), dice.randrange(values))
        judged = memory.emit(wiring, cause, key[1], key[0])
        assert outcome(judged) == auditor.expect(path, wiring, key), f"seed {seed}"
        assert judged.verdict.depth == len(path)
        assert judged.verdict.coalesced == (key[0] == "page" and key in [one for _, one in path])
        if judged.token:
            nodes.append((judged, [*path, (wiring, key)]))
        yield judged.verdict.reason
    total = memory.lineage(nodes[0][0]).total
    assert (total.events, total.cost) == (auditor.delivered, auditor.spent)


@pytest.mark.parametrize("first_seed", [0, 1000, 2000])
def test_the_judge_agrees(first_seed):
    reasons = {reason for seed in range(first_seed, first_seed + 40) for reason in play(seed)}
    assert reasons == {None, "loop", "repeats", "depth", "rounds", "events", "cost"}
