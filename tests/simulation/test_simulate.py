import json

import pytest

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.simulation.simulate import simulate
from lockgroove.simulation.trace import parse_trace
from lockgroove.text.times import parse_time
from lockgroove.topology import load_topology, parse_topology
from tests.support import traces
from tests.support.memory import topology_text
from tests.support.programs import public_data


def run(events, topology=None):
    lines = parse_trace("\n".join(map(json.dumps, events)), "trace")
    return simulate(lines, topology and parse_topology(topology)).results


@pytest.mark.parametrize("scenario", traces.SCENARIOS, ids=lambda scenario: scenario.name)
def test_scenario(scenario):
    lines, expected = traces.load(scenario)
    results = simulate(lines, load_topology(scenario / "topology.toml")).results
    assert [traces.as_expected(result.verdict) for result in results] == expected


@pytest.mark.parametrize(
    ("change", "cut", "successful_cut"),
    [
        (('rule = "stall"', 'rule = "stall"\nstall_after = 999\n[budget]\nevents = 16'), 140, 48),
        (('"stall"', '"repeat"'), 35, 7),
        (("", ""), 1, 0),
    ],
    ids=["a cap of 16", "repeat", "stall"],
)
def test_what_the_rules_do_to_real_agent_runs(change, cut, successful_cut):
    folder = public_data("agent-runs")
    text = (folder / "airline.jsonl").read_text()
    successful = {one["id"] for one in map(json.loads, text.splitlines()) if one.get("success")}
    topology = parse_topology((folder / "topology.toml").read_text().replace(*change))
    results = simulate(parse_trace(text, "airline"), topology).results
    refused = [one for one in results if one.verdict and one.verdict.reason]
    assert (len(refused), sum(one.root in successful for one in refused)) == (cut, successful_cut)
    assert cut > 1 or refused[0].line.id == "airline/9.2/57"


def test_a_kill_switch_trips():
    events = []
    for n in range(3):
        events += [
            {"id": f"r{n}", "type": "t", "wiring": "start", "subject": n},
            {"id": f"e{n}", "type": "t", "wiring": "a", "subject": n, "cause": f"r{n}"},
        ]
    reasons = [one.verdict.reason for one in run(events, topology_text(loops=2))[1::2]]
    assert reasons == ["loop", "loop", "kill-switch"]


def test_it_waits_when_paced_as_the_runtime_would():
    events = [
        {"id": n + 1, "cause": n or None, "type": "t", "wiring": "start", "data": n}
        for n in range(30)
    ]
    results = run(events, topology_text("[budget]\nrate = { events = 2, per = '1m' }"))
    assert {one.ruling for one in results} == {"delivered"}
    assert results[-2].verdict.not_before == 14 * 60_000


def test_with_no_topology_any_name_is_a_source():
    events = [
        {"id": 1, "type": "t", "wiring": "my agent/é"},
        {"id": 2, "type": "t", "causationid": "1"},
    ]
    assert [one.ruling for one in run(events)] == ["delivered", "suppressed-loop"]


@pytest.mark.parametrize(
    "spelling",
    [
        *("2026-07-01T09:00:00Z", "2026-07-01 09:00", "2026-07-01T11:00:00.000+02:00"),
        *("20260701T090000Z", "2026/07/01 09:00:00 UTC", "Wed, 01 Jul 2026 09:00:00 GMT"),
        *("1 July 2026 9:00 AM", "2026-07-01 11:00 GMT+2", "20260701090000"),
        *("1782896400", "1782896400000", "1782896400.0", "1782896400000000000"),
    ],
)
def test_spellings_of_a_time(spelling):
    assert parse_time(spelling) == 1_782_896_400_000


@pytest.mark.parametrize(
    ("second_line", "said"),
    [
        ('{"id": 2, "type": "t",', "line 2: Expecting"),
        ('{"type": "t"}', "line 2: `id` is missing"),
        ('{"id": {}, "type": "t"}', "line 2: `id` must be text or a number"),
        ('{"id": 2, "type": "t", "cause": 3, "wiring": "a"}', "no earlier line has that id"),
        ('{"id": 2, "type": "t", "wiring": "strat"}', "did you mean `start`"),
        ('{"id": 2, "type": "t", "time": "01/02/2026"}', "could be more than one day"),
        ('{"id": 2, "type": "t", "time": "09:00"}', "could be more than one day"),
        ('{"id": 2, "type": "t", "time": "2026-07-01 09:00 IST"}', "is not a time"),
        ('{"id": 2, "type": "t", "data": ' + "[" * 100_000, "nests far past"),
        ("id,type", "each line is one JSON object"),
    ],
    ids=range(10),
)
def test_a_bad_trace_names_the_line_and_the_fix(second_line, said):
    text = '{"id": 1, "type": "t", "wiring": "start"}\n' + second_line
    with pytest.raises(LockgrooveError, match=r"^file: line 2") as error:
        simulate(parse_trace(text, "file"), parse_topology(topology_text()), "file")
    assert said in str(error.value)


@pytest.mark.parametrize(("late", "root"), [(1, "root"), (3, "echo"), (None, "echo")])
def test_an_echo_that_is_recorded_before_its_cause_waits_for_it_as_in_production(late, root):
    echoes = 'echoes = [{ of = "write", type = "hook", match = { n = "n" } }]'
    lines = [
        {"id": "root", "wiring": "start", "type": "t", "time": 100},
        {"id": "echo", "wiring": "start", "type": "hook", "data": {"n": 1}, "time": late and 100},
        {"id": "write", "wiring": "a", "type": "write", "data": {"n": 1}, "cause": "root"},
    ]
    lines[2]["time"] = late and 100 + late
    trace = parse_trace("\n".join(map(json.dumps, lines)), "trace")
    results = simulate(trace, parse_topology(topology_text(start=echoes))).results
    assert [one.root for one in results] == ["root", root, "root"]


def test_a_line_from_much_later_does_not_keep_an_echo_below_it_from_joining():
    echoes = 'echoes = [{ of = "write", type = "hook", match = { n = "n" } }]'
    lines = [
        {"id": "write", "wiring": "start", "type": "write", "data": {"n": 1}, "time": 100},
        {"id": "later", "wiring": "start", "type": "hook", "data": {"n": 2}, "time": 9000},
        {"id": "its effect", "wiring": "a", "type": "t", "cause": "later", "time": 9001},
        {"id": "echo", "wiring": "start", "type": "hook", "data": {"n": 1}, "time": 105},
    ]
    trace = parse_trace("\n".join(map(json.dumps, lines)), "trace")
    results = simulate(trace, parse_topology(topology_text(start=echoes))).results
    assert [one.root for one in results] == ["write", "later", "later", "write"]
