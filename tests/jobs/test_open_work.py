"""Work that is open on purpose. A test that takes `bench` runs on both stores."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest

from lockgroove import Files, LockgrooveError, Loop
from tests.jobs.bench import acts
from tests.support.programs import ROOT, lockgroove

MANUAL = (ROOT / "docs/standing-loops.md").read_text()


def opens(loop, items):
    opened = []
    with loop.run() as run:
        for item in run.due(items):
            opened.append(item["id"])
            run.open()
    return opened


def crashes(loop, item):
    with loop.run() as run:
        for _ in run.due([item]):
            run.abandon()


@pytest.mark.parametrize("named", ["id", "entity", "stored key"])
def test_open_work_holds_its_entity_until_it_is_closed(bench, named):
    loop = bench.started()
    items = [bench.item("t1", "ann", minutes=2), bench.item("t2", "ann", minutes=1)]
    items.append(bench.item("t3", "bob"))
    assert opens(loop, items[:1]) == ["t1"]
    with loop.run() as run:
        assert [item["id"] for item in run.due(items)] == ["t3"]
    assert (run.in_flight, run.interrupted, run.failed) == ([], [], 0)
    assert run.held == run.blocked == [items[1]]
    assert run.line.endswith('"ok: held=1 left-open=1"')
    for _ in range(2):  # for longer than the window
        bench.wait(days=40)
        assert acts(loop, items) == []
    status, report = loop.status("ann"), loop.report()
    assert (status.in_flight, status.key.in_flight, status.key.open) == ([], False, True)
    assert (report.findings, [work.key for work in report.open]) == ([], run.open_work)
    loop.close({"id": "t1", "entity": "ann", "stored key": status.open[0].key}[named])
    assert acts(loop, items) == ["t2"]
    assert loop.status().open == []


def test_opening_is_the_action_and_closing_is_none(bench):
    loop = bench.started(cooldown="14d", max_attempts=3)
    opens(loop, [bench.item(1, "ann")])
    opened = loop.status("ann").key
    bench.wait(days=5)
    loop.close(1)
    closed = loop.status("ann").key
    assert opened.cooldown_until == closed.cooldown_until == "2030-01-15T01:00:00.000Z"
    assert (closed.attempts, loop.report().acted, loop.report().findings) == (1, 1, [])


def test_a_crash_is_not_open_work(bench):
    loop = bench.started(wait="1ms")
    opens(loop, [bench.item("trial")])
    crashes(loop, bench.item("crash"))
    bench.wait(minutes=1)
    status = loop.status()
    assert (len(status.open), [one.interrupted for one in status.in_flight]) == (1, [True])
    assert [finding.kind for finding in loop.report().findings] == ["in-flight"]
    for refused in (loop.close, loop.open):
        with pytest.raises(LockgrooveError, match="loop resolve job"):
            refused("crash")
    with pytest.raises(LockgrooveError, match="typo is not open"):
        loop.close("typo")
    assert loop.status() == status


@pytest.mark.parametrize(("acted", "again"), [(True, []), (False, [1])])
def test_resolving_open_work_records_no_second_action(bench, acted, again):
    loop, items = bench.started(), [bench.item(1, minutes=5), bench.item(2)]
    opens(loop, items)
    loop.resolve("1", acted=acted)
    assert loop.report().findings == []
    assert acts(loop, items) == again


def test_work_that_began_elsewhere_can_be_opened_and_outlasts_a_reset(bench):
    loop = bench.started()
    loop.open("ann@example.com")
    with pytest.raises(LockgrooveError, match="already open"):
        loop.open("ann@example.com")
    with pytest.raises(LockgrooveError, match="key is empty"):
        loop.open(" ")
    loop.reset()
    acts(loop, [])
    items = [bench.item(1, "ann@example.com")]
    assert acts(loop, items) == []
    (work,) = loop.status().open
    assert "example" not in work.key
    loop.close("ann@example.com")
    assert acts(loop, items) == [1]


def test_one_of_several_racing_openers_wins(bench):
    bench.started()

    def wins(_):
        try:
            bench.loop().open("ann")
        except LockgrooveError as error:
            return str(error)
        return "won"

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(wins, range(4))) == ["ann is already open"] * 3 + ["won"]
    assert len(bench.loop().status().open) == 1


def test_a_run_can_close_work_and_a_dry_run_only_pretends_to(bench):
    loop, items = bench.started(wait="1ms"), [bench.item(n, "ann") for n in range(3)]
    assert opens(loop, items) == [0]
    with loop.run(dry_run=True) as run:
        loop.close("ann")
        assert [item for item in run.due(items, stay_open=True)] == []  # noqa: C416
    assert run.would_act == [items[1]]
    assert loop.status("0").key.open
    with loop.run() as run:
        loop.close("ann")
        assert [item["id"] for item in run.due(items, stay_open=True)] == [1]
    assert (run.acted, run.opened) == (1, 1)


def test_a_command_opens_work_by_its_exit_status(bench):
    script = "import json, sys; sys.exit(json.load(sys.stdin)['exit'])"
    items = [{"id": "t1", "exit": 3}, {"id": "t2", "exit": 0}]
    lines = "\n".join(json.dumps(one | {"time": "2100-01-01", "entity": "ann"}) for one in items)

    def run(*options, status=0):
        command = ("--items", "-", "--json", "--", sys.executable, "-c", script)
        done = bench.cli("run", *options, *command, stdin=lines.encode(), status=status)
        assert bool(done.stderr) == bool(status)
        return json.loads(done.stdout)

    acts(Loop("job", store=bench.store), [])
    assert run("--limit", 1, status=1)["failed"] == 1
    summary = run("--open-status", 3)
    assert (summary["opened"], summary["held"], summary["in_flight"]) == (1, ["t2"], [])
    assert re.search(rf"(?m)^open +{summary['open'][0]} since", bench.cli("show").stdout)
    bench.cli("close", "t1")
    assert run()["acted"] == 1
    bench.cli("open", "bob")
    assert json.loads(bench.cli("show", "bob", "--json").stdout)["key"]["open"]


def test_closing_during_a_run_on_files_exits_as_busy(tmp_path):
    loop = Loop("job", store=Files(tmp_path))
    acts(loop, [])
    with loop.run():
        done = lockgroove("loop", "close", "job", "a", "--dir", tmp_path, "--wait=1ms", status=75)
    assert "still in progress" in done.stderr


def test_the_manuals_state_file_runs_cleanly(tmp_path):
    (state,) = re.findall(r"(?s)```json\n(.*?)```", MANUAL)
    file = tmp_path / "renewals.json"
    file.write_text(state)
    items = [{"id": "trial_3"}, {"id": "next", "entity": "trial_3"}, {"id": "free"}]
    lines = "\n".join(json.dumps(one | {"time": "2100-01-01"}) for one in items).encode()

    def cli(command, *arguments):
        return lockgroove("loop", command, "renewals", "--dir", tmp_path, *arguments, stdin=lines)

    def run():
        return re.findall(r'"id": ?"(\w+)"', cli("run", "--items", "-", "--", "cat").stdout)

    assert (run(), run()) == (["free"], [])
    assert json.loads(file.read_text())["in_flight"] == ["trial_3"]
    assert re.search(r"(?m)^open +trial_3$", cli("show").stdout)
    assert "open: trial_3" in cli("report").stdout
    cli("close", "trial_3")
    assert run() == ["next"]
    assert json.loads(file.read_text())["in_flight"] == []


def test_the_manuals_open_work_example_does_what_it_says(tmp_path):
    (script,) = re.findall(r"(?s)```sh\n(trials\(\).*?)```", MANUAL)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r'(?s)"t1".*t2 is waiting.*\nopen +h:.*t1 is closed.*"t2"', done.stdout)


def test_an_entry_that_an_earlier_release_carried_over_is_open_work(tmp_path):
    carried = ["trial_3", "trial_3", "trial_3_attempts", 1, [2592000000, None, None], None, None]
    own = {"version": 1, "key": "", "in_flight": {"trial_3": carried}}
    state = {"cursor": "2026-07-01", "in_flight": ["trial_3"], "lockgroove": own}
    (tmp_path / "job.json").write_text(json.dumps(state))
    loop = Loop("job", store=Files(tmp_path))
    assert ([work.key for work in loop.status().open], loop.status().in_flight) == (["trial_3"], [])
    loop.resolve("trial_3", acted=False)
    assert acts(loop, [{"id": "trial_3", "time": "2026-07-02"}]) == ["trial_3"]


def test_our_own_crash_stays_one_when_another_tool_drops_its_details(tmp_path):
    loop, file = Loop("job", store=Files(tmp_path)), tmp_path / "job.json"
    acts(loop, [])
    crashes(loop, {"id": 1, "time": datetime.now(UTC)})
    state = json.loads(file.read_text())
    del state["lockgroove"]
    file.write_text(json.dumps(state))
    assert (len(loop.status().in_flight), loop.status().open) == (1, [])


def test_a_crash_and_open_work_on_one_entity_are_ended_separately(tmp_path):
    loop, file = Loop("job", store=Files(tmp_path)), tmp_path / "job.json"
    acts(loop, [])
    crashes(loop, {"id": 1, "entity": "ann", "time": datetime.now(UTC)})
    state = json.loads(file.read_text())
    state["in_flight"].insert(0, "ann")
    for end, left in ((loop.close, (0, 1)), (lambda key: loop.resolve(key, acted=True), (1, 0))):
        file.write_text(json.dumps(state))
        end("ann")
        assert (len(loop.status().open), len(loop.status().in_flight)) == left
