"""What `--whole-lineage` takes, as attempts fail and are granted again."""

import pytest

from lockgroove.core.model.enums import Ruling
from lockgroove.recovery import Allowance, Refusal, sign_joint
from lockgroove.recovery.outstanding import RefusedWork
from lockgroove.recovery.signing import doubts_about
from lockgroove.recovery.status import fold
from lockgroove.testing import Driver
from lockgroove.topology import parse_topology
from tests.support.grants import APPROVERS, KEY
from tests.support.research import RESERVE, research, research_topology


class Research:
    def __init__(self, tasks, findings=1, **settings):
        self.is_broken, self.done, self._findings = False, [], findings
        app = research(researcher=self._research, options={"retries": 0}, **settings)
        self.driver = Driver(app, raise_errors=False)
        self.ask = lambda: self.driver.send("start", "question", {"tasks": tasks})

    def _research(self, event, call):
        if self.is_broken:
            raise OSError
        self.done.append(event.data)
        call.spend(tokens=4000)
        for number in range(self._findings):
            call.emit("finding", number)

    def refusals(self):
        deployment = self.driver._deployment
        refused = (one for one in deployment.verdicts if one.verdict.verdict != Ruling.DELIVERED)
        return [Refusal.of(one, deployment.record_of) for one in refused if one.verdict.evidence]

    def work(self):
        return RefusedWork(self.refusals(), fold(self.driver._deployment.notices))

    def grant_all(self, **terms):
        due = {one.event for one in self.work().outstanding()}
        self.driver.recover([one for one in self.driver.events if one.event_id in due], **terms)
        return len(due)


@pytest.mark.parametrize("tasks", [1, 2])
def test_a_call_whose_attempts_keep_failing_is_granted_once_each_time(tasks):
    team = Research(tasks)
    team.is_broken = True
    team.ask()
    first = [team.refusals()[0].event]
    assert [team.grant_all() for _ in range(3)] == [tasks] * 3
    assert team.work().accepted(first) == []
    team.is_broken = False
    assert team.grant_all() == tasks
    assert sorted(team.done) == list(range(tasks))
    assert team.work().outstanding() == []
    assert len(team.work().accepted(first)) == 1


def test_calls_that_the_allowance_did_not_reach_are_granted_once_more():
    team = Research(10, b=RESERVE)
    team.ask()
    assert team.grant_all() == 8
    assert team.grant_all(allowance=Allowance(100, tokens="100000")) == 6
    assert sorted(team.done) == list(range(10))
    assert team.work().outstanding() == []


def test_a_correction_outlives_the_attempt_that_failed_on_it():
    team = Research(1)
    team.is_broken = True
    team.ask()
    assert team.driver.recover(team.driver.rejected[0], "mended") == "failed"
    team.is_broken = False
    team.grant_all()
    assert team.done == ["mended"]


def test_an_attempt_whose_second_output_was_withheld_leaves_only_that_output():
    team = Research(1, findings=2)
    team.is_broken = True
    team.ask()
    team.is_broken = False
    team.grant_all(allowance=Allowance(tokens="1"))
    assert [(one.type, one.is_a_call) for one in team.work().outstanding()] == [("finding", False)]


def test_among_events_a_call_goes_back_to_its_own_handler():
    team = Research(5)
    team.ask()
    due = team.work().outstanding()

    def terms(refusals):
        grant = sign_joint(refusals, KEY, reason="more", to="a", accept="task", then=["b"])
        return [(one.terms.to, one.terms.accept, one.terms.then) for one in grant.parts]

    assert terms(due) == [("a", ("task",), ("b",)), *[("b", ("*",), ("b",))] * 2]
    assert terms(due[1:]) == [("a", ("task",), ("b",))] * 2


def test_the_approver_is_warned_of_a_type_that_the_target_does_not_consume():
    team = Research(5)
    team.ask()
    grant = sign_joint(team.work().outstanding(), KEY, reason="more", to="a", accept="task")
    policy = parse_topology(research_topology(APPROVERS))
    doubts = [one for part in grant.parts for one in doubts_about(part.terms, policy)]
    assert [one for one in doubts if "consume" in one] == [
        "a will be given finding, which it does not consume"
    ]
