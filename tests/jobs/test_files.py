import json
import shlex
import sys
from datetime import UTC, datetime

import pytest

from lockgroove import Files, LockgrooveError, Loop, LoopBusyError
from lockgroove.jobs.runlog import LogLine
from tests.support.programs import lockgroove

NOW = datetime(2026, 7, 10, tzinfo=UTC)
FOREIGN = """{"loop": "renewals", "last_run": "2026-07-01T09:00:00Z",
 "cursor": "2026-06-30T23:59:59Z", "handled": ["acct_1"], "theirs": {"n": 1.10, "url": "a://b"},
 "cooldowns": {"acct_2": "2026-07-15T00:00:00Z"},
 "in_flight": ["trial_3"], "counters": {"acct_4_attempts": 2, "runs": 7}}"""
IDS = ["acct_1", "acct_2", "trial_3", "acct_4", "ann@example.com"]


def run_once(folder, ids=IDS, now=NOW, **options):
    loop = Loop("renewals", store=Files(folder), clock=lambda: now, **options)
    with loop.run() as run:
        return [item["id"] for item in run.due({"id": id, "time": "2026-07-02"} for id in ids)]


def test_another_tools_file_is_honoured_and_kept(tmp_path):
    file = tmp_path / "renewals.json"
    file.write_text(FOREIGN)
    assert run_once(tmp_path, cooldown="1d", max_attempts=2) == ["ann@example.com"]
    kept = json.loads(file.read_text(), parse_float=str)
    assert kept["theirs"] == {"n": "1.10", "url": "a://b"}
    assert (kept["handled"][0], kept["in_flight"], kept["counters"]["runs"]) == (
        "acct_1",
        ["trial_3"],
        7,
    )
    assert kept["cursor"] == "2026-07-02T00:00:00Z"
    assert not any(b"example" in one.read_bytes() for one in tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("written", "over"),
    [("2026-07-15", 0), ("2026-07-15T05:00:00+02:00", 3), ("15 July 2026 04:00", 4)],
)
def test_a_cooldown_written_by_hand_is_read_as_meant(tmp_path, encoding, written, over):
    text = f"""// ours\r\n{{"cursor": "2026-07-01", "cooldowns": {{
        "a": "{written}", // asked us to wait, see "the // ticket"
    }},}}"""
    (tmp_path / "renewals.json").write_text(text, encoding)
    end = datetime(2026, 7, 15, over, tzinfo=UTC)
    assert run_once(tmp_path, ["a"], datetime.fromtimestamp(end.timestamp() - 1, UTC)) == []
    assert run_once(tmp_path, ["a"], end) == ["a"]


@pytest.mark.parametrize(
    "damage",
    [
        "",
        "\0" * 64,
        FOREIGN[:90],
        "[]",
        "{}",
        '{"cursor": "2026-13-45"}',
        '{"handled": "a"}',
        '{"handled": [], "cooldown": {"a": "2026-07-15"}}',
        '{"cooldowns": {"a": "soon"}}',
        '{"cooldowns": {"a": 14}}',
        '{"cooldowns": {"a": "03/04/2026"}}',
        '{"cooldowns": {"a": "2026-07-15"}, "cooldowns": {}}',
        '{"counters": {"a_attempts": -1}}',
        '{"cursor": null, "lockgroove": {"version": 2, "key": ""}}',
        "[" * 100_000,
    ],
    ids=lambda damage: ascii(damage[:40]),
)
def test_a_damaged_file_is_named_and_left_alone(tmp_path, damage):
    file = tmp_path / "renewals.json"
    file.write_text(damage)
    with pytest.raises(LockgrooveError, match=r"renewals\.json"):
        run_once(tmp_path)
    assert file.read_text() == damage
    assert "failed" in (tmp_path / "renewals.log").read_text()


def test_a_lost_key_is_an_error_as_every_item_would_look_new(tmp_path):
    run_once(tmp_path)
    (tmp_path / "renewals.key").unlink()
    with pytest.raises(LockgrooveError, match="restore the key"):
        run_once(tmp_path)


@pytest.mark.parametrize("name", ["../x", "a/b", "/x", "..", ".x", "", "a\\b", "a\n"])
def test_a_name_cannot_reach_outside_the_folder(name):
    with pytest.raises(LockgrooveError, match="is not a valid loop name"):
        Loop(name)


def test_an_overlapping_run_is_turned_away_and_logged(tmp_path):
    loop = Loop("job", store=Files(tmp_path), wait="50ms")
    with loop.run(), pytest.raises(LoopBusyError), loop.run():
        pass
    notes = [LogLine.parse(one).note for one in (tmp_path / "job.log").read_text().splitlines()]
    assert notes == ["busy", "first run"]


def test_progress_is_durable_without_rewriting_the_state(tmp_path):
    file = tmp_path / "renewals.json"
    file.write_text('{"cursor": "2026-07-01"}')
    loop = Loop("renewals", store=Files(tmp_path))
    with loop.run() as run:
        for item in run.due({"id": n, "time": NOW} for n in range(3)):
            assert loop.status().handled == item["id"]
            assert file.read_text() == '{"cursor": "2026-07-01"}'


def test_a_double_act_after_lost_state_is_reported(tmp_path):
    for id in (1, 2):
        (tmp_path / "renewals.json").write_text('{"cursor": "2026-07-01"}')
        loop = Loop("renewals", cooldown="14d", store=Files(tmp_path))
        with loop.run() as run:
            assert next(iter(run.due([{"id": id, "entity": "ann", "time": NOW}])))
            run.done()
    done = lockgroove("loop", "report", "--dir", tmp_path, "--json", status=1)
    assert [one["kind"] for one in json.loads(done.stdout)["findings"]] == ["double-act"]


@pytest.mark.parametrize(
    ("note", "logged"),
    [
        ('a "b"\nc\x1b[2J\u2028', r"a \"b\"\nc\u001b[2J\u2028"),
        ("to <ann+x@mail.example.org>, bob@example.com.", "to <[address]>, [address]."),
        ("+1 (555) 010-9999 or 020 7946 0018, 5550109999", "[phone] or [phone], [phone]"),
        ("312 of 4,000 due 2026-07-01 09:00", "312 of 4,000 due 2026-07-01 09:00"),
    ],
)
def test_a_note_is_one_masked_line(note, logged):
    assert str(LogLine(0, 3, 2, note)) == f'1970-01-01T00:00Z  checked=3  acted=2  note="{logged}"'


def test_the_command_runs_once_for_each_due_item(tmp_path):
    script = """
import json, os, sys
item = json.load(sys.stdin)
print("got", item["id"], item.get("text"), flush=True)
if item["id"] == "crash": os.kill(os.getpid(), 9)
sys.exit(item["id"] == "bad" and not os.path.exists("fixed"))
"""
    items = [{"id": id, "time": "2100-01-01", "text": "$(x)"} for id in (7, "bad", "crash")]
    (tmp_path / "items").write_text("\r\n\r\n".join(map(json.dumps, items)), "utf-16")

    def run(status):
        command = ("--items", "items", "--", sys.executable, "-c", script)
        said = lockgroove("loop", "run", "job", *command, cwd=tmp_path, status=status).stdout
        return [line[4:] for line in said.splitlines() if line.startswith("got")]

    assert run(0) == []
    assert run(1) == ["7 $(x)", "bad $(x)", "crash $(x)"]
    (tmp_path / "fixed").touch()
    assert run(1) == ["bad $(x)"]
    assert "in flight" in lockgroove("loop", "show", "job", cwd=tmp_path).stdout
    lockgroove("loop", "resolve", "job", "crash", "--done", cwd=tmp_path)
    assert run(0) == []
    assert len((tmp_path / ".agents/loops/job.log").read_text().splitlines()) == 4


def test_the_printed_way_to_resolve_an_item_names_the_folder_that_was_typed(tmp_path):
    (tmp_path / "items").write_text('{"id": "crash", "time": "2100-01-01"}')
    crash = sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"
    run = "loop", "run", "job", "--dir", "my loops", "--items", "items", "--", *crash
    lockgroove(*run, cwd=tmp_path)
    said = lockgroove(*run, cwd=tmp_path, status=1).stderr
    printed = said.partition("then run: lockgroove ")[2].removesuffix(" (or --retry)\n")
    lockgroove(*shlex.split(printed.replace("ID", "crash")), cwd=tmp_path)
    lockgroove(*run, cwd=tmp_path)


@pytest.mark.parametrize("cursor", ["yesterday", "2029-12", 2029])
def test_a_mistyped_cursor_does_not_make_all_history_new(tmp_path, cursor):
    (tmp_path / "renewals.json").write_text(json.dumps({"cursor": cursor}))
    with pytest.raises(LockgrooveError, match="neither a time nor the id"):
        run_once(tmp_path)


def test_a_misspelt_entity_field_is_an_error(tmp_path):
    loop = Loop("job", store=Files(tmp_path))
    with pytest.raises(LockgrooveError, match="item 1: it has no entity"), loop.run() as run:
        next(iter(run.due([{"id": 1, "time": NOW, "account": "a"}], entity="acount")))
