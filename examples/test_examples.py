"""How to test your own topology and handlers: no broker, and a clock that you turn."""

from examples import (
    fan_out,
    paging,
    plan_review,
    refinement,
    renewal_reminder,
    research_team,
    two_way_sync,
    writer_and_reviewer,
)
from lockgroove.testing import Driver


def brief(word_limit):
    return {"text": "word " * 400, "draft": 0, "word_limit": word_limit}


def test_the_topology_needs_no_topic_to_exist_beforehand():
    assert fan_out.app.topology.adopted_topics() == []


def test_the_sync_is_cut_at_its_first_repeat():
    driver = Driver(two_way_sync.app)
    driver.send("people", "contact.updated", {"plan": "gold"}, subject="contact/7")
    assert [event.type for event in driver.delivered] == ["contact.updated", "customer.updated"]
    (alarm,) = driver.alarms
    assert (alarm.kind, alarm.wiring, alarm.owner) == ("loop", "to-crm", "crm-team")


def test_the_refinement_is_delivered_whole():
    driver = Driver(refinement.app)
    driver.send("people", "estimate.made", {"terms": 0, "pi": 0})
    assert len(driver.delivered) == len(driver.events) == 201


def test_agents_that_agree_finish_within_their_budget():
    driver = Driver(writer_and_reviewer.app)
    driver.send("people", "brief.written", brief(word_limit=200))
    assert driver.delivered[-1].type == "draft.approved"


def test_agents_that_never_agree_are_stopped_by_it():
    driver = Driver(writer_and_reviewer.app)
    driver.send("people", "brief.written", brief(word_limit=0))
    assert [event.reason for event in driver.exhausted] == ["tokens"]
    assert driver.alarms[-1].convergence.trend == "converging"


def test_the_fan_out_stops_inside_its_budget(capsys):
    driver = Driver(fan_out.app)
    question = driver.send("people", "question.asked", {"topics": list("abcdefgh")}, subject="q/1")
    assert (driver.spent(question).tokens, len(driver.exhausted)) == (17_500, 3)
    assert "q/1 ran out of tokens" in capsys.readouterr().out


def test_the_team_reports_in_spite_of_a_stuck_researcher(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(research_team, "SECONDS_PER_REQUEST", 0)
    driver = Driver(research_team.app)
    study = driver.send("people", "study.requested", {"topics": ["bees", "tides", "why?"]})
    report = driver.delivered[-1]
    assert report.data == {"bees": "3 pages read", "tides": "3 pages read", "why?": "nothing found"}
    assert (len(report.links), driver.spent(study).tokens) == (2, 5500)
    assert [(alarm.kind, alarm.wiring) for alarm in driver.alarms] == [("loop", "investigator")]

    study = driver.send("people", "study.requested", {"topics": list("abcdefghijklmnop")})
    assert driver.spent(study).tokens == 20_000
    assert "ran out of tokens" in capsys.readouterr().out


def test_the_page_gets_through_a_spent_budget():
    driver = Driver(paging.app)
    driver.send("people", "disk.filling", {"percent": 91})
    assert (driver.delivered[-1].type, driver.delivered[-1].reason) == ("page.raised", "tokens")


def test_a_corrected_plan_gets_one_review():
    driver = Driver(plan_review.app)
    driver.send("people", "plan.requested", {"version": 0, "cost": 1000})
    (plan,) = driver.exhausted
    terms = {"to": "plan-review", "accept": ["plan.approved"], "then": ["builder"]}

    before = driver.delivered
    assert driver.recover(plan, plan.data | {"cost": 600}, **terms) == "not-accepted"
    assert driver.delivered == before
    assert driver.exhausted[-1].data["cost"] == 600

    assert driver.recover(plan, plan.data | {"cost": 450}, **terms) == "accepted"
    assert [event.type for event in driver.delivered[-2:]] == ["plan.approved", "work.started"]


def test_the_reminder_stops_after_two_tries(tmp_path):
    sent = list(renewal_reminder.six_weeks(tmp_path))
    assert sent == [(1, "acct-1"), (1, "acct-2"), (15, "acct-1")]
