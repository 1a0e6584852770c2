"""The same cycle, with each service reading the guarded copies of its input topics."""

import re

import pytest

from interop.shop import GUARD, OUTPUTS, Shop, data, header
from lockgroove.core.model.enums import Ruling
from lockgroove.kafka.messages import verdict_of
from tests.support.memory import outcome
from tests.support.site import Site

LAPS = 15
CYCLE = list(OUTPUTS)


@pytest.fixture(scope="module")
def shop(bootstrap, services, tmp_path_factory):
    with Site(bootstrap, tmp_path_factory.mktemp("guarded"), GUARD) as site:
        yield Shop(site, services, guarded=True).start()


def verdicts(shop, customer):
    """Only refusals should be here, because deliveries go to the wirings' own topics."""
    return [verdict_of(one) for ruling in Ruling for one in shop.records(ruling, customer)]


def test_a_loop_is_cut_at_its_first_repeat_and_its_owner_is_named(shop):
    shop.open_account("bob", owed=10, paid=0)

    (cut,) = shop.wait(lambda: verdicts(shop, "bob"), "a refusal")
    assert outcome(cut) == "suppressed-loop:loop"
    (edit,) = shop.records("edits.guarded", "bob")
    assert (cut.verdict.root, cut.verdict.depth) == (header(edit, "ce_lineageevent"), 4)
    assert (cut.verdict.responsible, cut.verdict.responsible_owner) == ("crm", "crm-team")
    assert set(cut.verdict.cycle) == set(CYCLE)

    (alarm,) = shop.wait(lambda: shop.site.alarms("loop"), "an alarm")
    assert (alarm.wiring, alarm.owner, alarm.event) == ("crm", "crm-team", cut.verdict.event)

    # The CRM wrote its repeat, and nobody was given it.
    assert [len(shop.records(topic, "bob")) for topic in OUTPUTS.values()] == [2, 1, 1]
    assert [len(shop.records(shop.input(topic), "bob")) for topic in OUTPUTS.values()] == [1, 1, 1]


def test_a_spiral_passes_whole_in_one_lineage(shop):
    shop.open_account("ada", owed=LAPS, paid=1, headers={"baggage": "colour=green"})

    balances = shop.records("balances.guarded", "ada", at_least=LAPS)
    assert [data(one)["owed"] for one in balances] == list(reversed(range(LAPS)))
    assert verdicts(shop, "ada") == []

    (edit,) = shop.records("edits.guarded", "ada")
    for step, (wiring, topic) in enumerate(OUTPUTS.items(), 1):
        laps = shop.records(shop.input(topic), "ada", at_least=LAPS)
        assert {header(one, "ce_lineageroot") for one in laps} == {header(edit, "ce_lineageevent")}
        assert {header(one, "ce_lineagewiring") for one in laps} == {wiring}
        depths = [int(header(one, "ce_lineagedepth")) for one in laps]
        assert depths == [lap * len(CYCLE) + step for lap in range(LAPS)]
        for one in laps:
            ours = f"lineagetoken={header(one, 'ce_lineagetoken')}"
            assert sorted(re.split(r"\s*,\s*", header(one, "baggage"))) == ["colour=green", ours]
        assert_headers_do_not_pile_up(laps[1:])  # The Java agent starts a trace during the first.


def assert_headers_do_not_pile_up(laps):
    names = {tuple(sorted(name for name, _ in one.headers())) for one in laps}
    assert len(names) == 1, names
    sizes = [sum(len(name) + len(value) for name, value in one.headers()) for one in laps]
    # Depths and offsets gain a digit or two. One token left behind would add more than this.
    assert max(sizes) - min(sizes) < len(header(laps[0], "ce_lineagetoken")), sizes
