import json
import random

import pytest

from lockgroove.audit.history import History
from lockgroove.audit.outline import outline, walk
from lockgroove.core.policy.versions import VERSIONS
from lockgroove.testing import Driver
from tests.support.grants import Exhausted
from tests.support.memory import Memory
from tests.support.programs import lockgroove
from tests.support.recordings import MemoryRecording, exported
from tests.support.research import overspent_in_silence, research
from tests.support.tries import WireTry


def test_a_loop_shows_both_occurrences_and_what_was_ignored(tmp_path):
    memory = Memory('[types.t]\nignore = ["at", "etag"]', a="charge.cost = 0.5")
    first, _, again = memory.chain({"v": 1, "at": 1}, {"v": 2}, {"v": 1, "at": 2})
    folder = exported(memory, tmp_path / "out")
    told = json.loads(lockgroove("why", again.verdict.event, "--from", folder, "--json").stdout)
    hops = [(hop["wiring"], hop["owner"], hop["depth"], hop["total_cost"]) for hop in told["path"]]
    assert hops == [
        ("start", "platform", 0, "0"),
        ("a", "team-a", 1, "0.5"),
        ("a", "team-a", 2, "1"),
    ]
    assert (told["loop"]["first"], told["loop"]["ignored"]) == (first.verdict.event, ["at"])
    said = lockgroove("why", again.verdict.event, "--from", folder).stdout
    assert said.index("first here") < said.index("the same again")


def test_a_spiral_shows_what_changed_on_each_lap_and_no_value(tmp_path):
    memory = Memory()
    *_, last = memory.chain({"a": 1, "b": "x"}, {"a": 2, "b": "x"}, {"a": 2, "b": "private"})
    said = lockgroove(
        "why", last.verdict.event, "--from", exported(memory, tmp_path / "out"), "--json"
    )
    assert [lap["changed"] for lap in json.loads(said.stdout)["laps"]] == [["a"], ["b"]]
    assert "private" not in said.stdout


def test_spending_after_a_stop_is_shown_and_a_grants_is_not_mistaken_for_it(tmp_path):
    memory = Exhausted()
    for number in range(3):
        memory.emit("b", memory.cause, f"late {number}")
    memory.emit("b", memory.claimed(), "under the grant", type="ok")
    why = "why", memory.root.verdict.event, "--from", exported(memory, tmp_path / "out")
    told = json.loads(lockgroove(*why, "--json").stdout)
    assert told["stop"]["evidence"]["cost"] == "2"
    assert told["tally"] == {"tokens": "0", "cost": "8", "refused": 4}
    said = lockgroove(*why).stdout
    assert "at least 0 tokens, and cost 8.\nIt has 4 records in budget-exhausted" in said


def test_a_call_with_no_verdict_does_not_make_a_lineage_look_cheaper(tmp_path):
    driver = Driver(research(researcher=lambda _, call: call.spend(tokens=15000)))
    root = driver.send("start", "question", {"tasks": 1})
    folder = exported(driver._deployment, tmp_path / "out")
    said = lockgroove("why", root.event_id, "--from", folder).stdout
    assert "(15000 of 10000)" in said
    assert " 0 tokens" not in said


def test_the_index_reads_each_verdict_once_and_holds_no_subject(tmp_path):
    memory = Memory()
    memory.emit("start", subject="ann@example.com", id="order-77")
    recording = MemoryRecording(memory)
    with History(recording):
        recording.topics["delivered"][0] = recording.topics["delivered"][0]._replace(value=None)
    recording.add(memory.emit("start", subject="ann@example.com"))
    with History(recording) as history:
        assert [len(history.find(name)) for name in ("ann@example.com", "order-77")] == [2, 1]
    (file,) = (tmp_path / "index").iterdir()
    assert b"example" not in file.read_bytes()
    file.write_bytes(b"damaged" * 100)
    with History(MemoryRecording(memory)) as history:
        assert len(history.find("ann@example.com")) == 2


@pytest.mark.parametrize("reach", [1, 2, 5, 3000])
def test_an_outline_is_short_and_accounts_for_every_event(reach):
    memory, dice = Memory("[budget]\ndepth = 9999"), random.Random(reach)
    tree = [memory.emit("start", data=0)]
    for _ in range(2999):
        tree.append(memory.emit("a", dice.choice(tree[-reach:])))
    loop = memory.emit("a", tree[1500], 0)
    with History(MemoryRecording(memory)) as history:
        (row,) = history.find(loop.verdict.event)
        nodes = [node for node, _, _ in walk(outline(history.index.lineage(row.home, row.root)))]
    assert len(nodes) < 250
    assert sum(node.count for node in nodes) == 3001
    assert row in [node.row for node in nodes]


def test_a_producers_text_stays_text_in_the_terminal_and_the_diagrams(tmp_path):
    memory = Memory()
    root = memory.emit("start", type='"]; x --> <b>\\', subject="\x1b[2J[red]s")
    options = root.verdict.event, "--from", exported(memory, tmp_path / "out")
    assert "\\x1b[2J[red]s" in lockgroove("why", *options).stdout
    mermaid, dot = (
        lockgroove("lineage", *options, "--format", one).stdout for one in ("mermaid", "dot")
    )
    assert 'n0["#34;#93;#59; x --#62; #60;b#62;#92;<br>' in mermaid
    assert r'[label="\"]; x --> <b>\\\nstart' in dot


def test_an_export_that_is_cut_short_or_missing_is_named(tmp_path):
    memory = Memory()
    memory.chain(*range(50))
    file = exported(memory, tmp_path / "out") / "journal.avro"
    file.write_bytes(file.read_bytes()[:-40])
    assert "journal.avro is damaged" in lockgroove("replay", "--from", file.parent, status=1).stderr
    assert "journal export" in lockgroove("replay", "--from", tmp_path, status=1).stderr


@pytest.mark.parametrize("version", VERSIONS, ids=lambda one: f"v{one.number}")
def test_an_alarm_for_a_call_that_emitted_nothing_leads_to_its_spent_lineage(tmp_path, version):
    memory = overspent_in_silence(version)
    (alarm,) = memory.latest_alarms()
    assert "had refused nothing yet" in alarm.advice
    why = *alarm.command.split()[1:], "--from", exported(memory, tmp_path / "out")
    said = lockgroove(*why).stdout
    assert alarm.summary in said
    assert "tokens budget (21000 of 20000)" in said.replace(alarm.summary, "")
    assert "a 1 event, 6300 tokens; b 0 events, 14700 tokens" in said
    assert "had spent 6300" not in said
    spending = json.loads(lockgroove(*why, "--json").stdout)["lineage_spending"]
    assert (spending["tokens"], spending["over"]) == ("21000", {"tokens": "20000"})


def test_calls_that_emit_nothing_count_before_any_limit_is_met(tmp_path):
    memory = Memory("[budget]\ntokens = 20000")
    root = memory.emit("start")
    silent, loud = WireTry(memory, root), WireTry(memory, root, "b")
    for spent in (900, 1000):
        silent.report(spent)
    silent.finish(1000)
    loud.report(20)
    loud.finish(30, "t", 1)
    loud.report(30)  # from a task that outlived the call
    failing = WireTry(memory, root, "b")
    failing.report(4)
    failing.finish(5, "lockgroove.failure", {"error": "ValueError"})
    why = "why", root.verdict.event, "--json", "--from", exported(memory, tmp_path / "out")
    shares = json.loads(lockgroove(*why).stdout)["lineage_spending"]["shares"]
    assert {one["wiring"]: one["tokens"] for one in shares} == {
        "start": "0",
        "a": "1000",
        "b": "35",
    }


def test_an_attempt_that_was_revoked_unclaimed_says_so(tmp_path):
    memory = Exhausted()
    grant = memory.grant()
    attempt = memory.submit(grant).notice.attempt
    memory.revoke(grant)
    why = "why", attempt, "--from", exported(memory, tmp_path / "out")
    assert (
        f"lead approved one attempt by b, in grant {grant.id}: corrected. "
        "It was revoked by operator before any handler got it: no."
    ) in lockgroove(*why).stdout
    told = json.loads(lockgroove(*why, "--json").stdout)
    assert (told["wiring"], told["owner"]) == ("a", "team-a")
    assert [told["attempt"][key] for key in ("state", "approver", "to")] == ["revoked", "lead", "b"]
    assert b"mended" not in b"".join(one.read_bytes() for one in (tmp_path / "index").iterdir())


def test_a_split_record_is_found_by_its_id_and_each_element_knows_its_place(tmp_path):
    memory = Memory(
        start='split = "items"\nsubject_from = "name"\nsubject_limit = { events = 1, per = "1h" }'
    )
    memory.emit(
        "start",
        data={"items": [{"name": name, "n": n} for n, name in enumerate("aab")]},
        id="lot-7",
    )
    memory.emit("start", data={"name": "c"}, id="lot-7#9")
    options = "--from", exported(memory, tmp_path / "out")
    found = lockgroove("find", "lot-7", *options, "--json").stdout.splitlines()
    assert [json.loads(one)["element"] for one in found] == [
        {"number": n, "of": 3} for n in range(3)
    ]
    told = lockgroove("why", "--id", "lot-7", *options)
    assert "first refused one is shown" in told.stderr
    assert "It is #1, counting from 0, of a record that was split into 3 elements." in told.stdout
