import json

import pytest

from tests.support import traces
from tests.support.programs import ROOT, lockgroove

SYNC = ROOT / "tests" / "scenarios" / "two-way-sync"


def test_init_writes_a_topology_that_check_accepts_and_never_overwrites(tmp_path):
    assert "lockgroove init" in lockgroove("check", cwd=tmp_path, status=1).stderr
    lockgroove("init", "--name", "shop", cwd=tmp_path)
    said = lockgroove("check", cwd=tmp_path).stdout
    assert "to-billing --customer.updated--> to-crm --contact.updated--> to-billing" in said
    assert json.loads(lockgroove("check", "--json", cwd=tmp_path).stdout)["name"] == "shop"
    assert "File exists" in lockgroove("init", cwd=tmp_path, status=1).stderr


def test_simulate_reads_a_trace_however_it_was_saved():
    def simulate(content):
        return lockgroove(
            "simulate", "--topology", SYNC / "topology.toml", "-", "--json", stdin=content
        )

    text = (SYNC / "events.jsonl").read_text()
    clean = simulate(text.encode()).stdout
    assert json.loads(clean.splitlines()[3]) | {"fingerprint": ""} == {
        "id": "e3",
        "verdict": "unreached",
        "reason": None,
        "depth": 3,
        "root": "e0",
        "fingerprint": "",
        "coalesced": False,
        "alarms": [],
    }
    array = json.dumps(
        [json.loads(line) for line in text.splitlines()], indent=2, ensure_ascii=False
    )
    for content in (text.replace("\n", "\r\n\r\n").encode("utf-8-sig"), array.encode("utf-16")):
        assert simulate(content).stdout == clean


def test_simulate_draws_trees_folds_long_runs_and_escapes_users_text():
    pagination = next(one for one in traces.SCENARIOS if one.name == "pagination")
    assert "294 more delivered" in lockgroove("simulate", pagination / "events.jsonl").stdout
    said = lockgroove(
        "simulate", "--topology", SYNC / "topology.toml", SYNC / "events.jsonl"
    ).stdout
    assert "b is responsible (owner: team-b); repeats e0" in said
    hostile = b'{"id": "\\u001b[2J\\u009b", "type": "[red]t", "subject": "\\ud800"}'
    assert "\\x1b[2J\\x9b [red]t" in lockgroove("simulate", "-", stdin=hostile).stdout
    assert lockgroove("simulate", "-", "--json", stdin=hostile).stdout.isascii()


def test_the_worker_has_no_way_to_reopen_a_budget():
    said = lockgroove("worker", "--help").stdout
    assert "--data-dir" in said
    assert not any(flag in said for flag in ("--resume", "--force", "--reset"))


@pytest.mark.parametrize(("timeout", "status"), [("5m", 0), ("300", 0), ("soon", 2), ("-1", 2)])
def test_a_timeout_is_seconds_or_a_duration(tmp_path, timeout, status):
    (tmp_path / "items").write_text('{"id": 1, "time": "2030-01-01T00:00:00Z"}')
    run = "loop", "run", "job", "--items", "items", "--timeout", timeout, "--", "true"
    said = lockgroove(*run, cwd=tmp_path, status=status).stderr
    assert ("a duration such as 5m" in " ".join(said.replace("│", "").split())) == bool(status)
