"""Records that stopped the first release, on a real broker, each with a page behind it."""

import pytest

from tests.support import poison
from tests.support.memory import event, outcome, topology_text
from tests.support.programs import eventually
from tests.support.site import Site

RULES = "[budget]\ndepth = 6\n[types.page]\nmust_deliver = true\n"


@pytest.fixture(scope="module")
def site(bootstrap, tmp_path_factory):
    topology = topology_text(RULES, b="rounds = 1", partitions=1)
    with Site(bootstrap, tmp_path_factory.mktemp("poison"), topology) as site:
        site.running = site.worker().ready()
        yield site
        assert site.running.get("/healthz").status_code == 200
        assert "could not compare" not in site.running.log
        site.running.stop()


def before_a_page(site, wiring, record):
    found = site.ask_all(wiring, [record, event("page")], partition=0)
    page, judged = sorted(found, key=lambda one: -one.record.offset)
    assert (page.record.type, page.verdict.verdict) == ("page", "delivered")
    return judged


def spiral(site, wiring, payload, laps):
    """Its refusal, and the report in its alarm."""
    judged = before_a_page(site, "start", poison.record(payload(0)))
    for lap in range(1, laps):
        judged = before_a_page(site, wiring, poison.record(payload(lap), judged))
    (alarm,) = eventually(
        lambda: [one for one in site.alarms("exhaustion") if one.event == judged.verdict.event]
    )
    return judged, alarm.convergence


def test_a_charset_with_a_nul(site):
    record = poison.record(b"a\0", content_type=poison.NUL_CHARSET)
    assert outcome(before_a_page(site, "start", record)) == "delivered"
    assert "bytes: b'a\\x00'" in site.cli("tail", "delivered", "-n", 1, "--data").stdout


def test_names_that_compose_alike(site):
    assert outcome(before_a_page(site, "start", poison.record(poison.COMPOSE_ALIKE))) == "delivered"


def test_thousands_of_changing_ids(site):
    judged, report = spiral(site, "b", poison.changing_ids, 3)
    assert outcome(judged) == "budget-exhausted:rounds"
    assert (report.laps, report.ignore) == (3, None)


def test_eight_large_deep_arrays(site):
    judged, report = spiral(site, "a", poison.deep_array, 8)
    assert outcome(judged) == "budget-exhausted:depth"
    assert (report.laps, report.trend, report.sampled) == (8, "steady", True)
    (told,) = site.json("why", judged.verdict.event)
    assert told["convergence"]["changed"][-1]["path"] == "(sampled)"
