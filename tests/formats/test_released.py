"""What a release stored opens whole in this one. Each folder here is one version's fixtures."""

import json
import shutil
from contextlib import closing
from io import BytesIO
from itertools import count
from pathlib import Path

import fastavro
import pytest

from lockgroove import Files, LockgrooveError, Loop
from lockgroove.audit.exports import ExportedRecording
from lockgroove.audit.replay import Range, replay
from lockgroove.core.alarms.watch import Watch
from lockgroove.core.correlation.joins import Joiner
from lockgroove.core.judge import judge
from lockgroove.core.judge.state import State
from lockgroove.core.model.journal import Tick
from lockgroove.core.policy.versions import NEWEST, Version
from lockgroove.kafka.inputs import INPUTS
from lockgroove.recovery import Grant, Refusal
from lockgroove.storage.rocksdb import Replica
from lockgroove.wire import entries, envelopes
from lockgroove.wire.avro import Family, schema_folder
from lockgroove.wire.grants import stamp_request, submission_record
from lockgroove.wire.records import RawRecord
from lockgroove.wire.stamp import Stamper
from tests.formats.make import ITEMS, LOOP_TIME
from tests.formats.writing import KEYRING
from tests.support.memory import event

DECODERS = {
    "journal": entries.decode_entry,
    "verdict": envelopes.decode_verdict,
    "recovery": envelopes.decode_notice,
    "join": entries.decode_join,
    "alarm": envelopes.ALARMS.decode,
    "signal": envelopes.SIGNALS.decode,
    "key": envelopes.KEYS.decode,
    "permit": envelopes.PERMITS.decode,
    "halt": envelopes.HALT_RECORDS.decode,
    "release": envelopes.RELEASES.decode,
    "input": INPUTS.decode,
    "position": envelopes.POSITIONS.decode,
}


@pytest.fixture(params=sorted(one.name for one in Path(__file__).parent.glob("v*")))
def stored(request, tmp_path):
    return Path(shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "stored"))


@pytest.fixture
def facts(stored):
    return json.loads((stored / "facts.json").read_text())


def test_each_schema_is_still_there_unchanged_and_the_newest_reads_what_it_wrote(stored, facts):
    newest = {}
    for file in sorted((stored / "schemas").iterdir()):
        released = newest[file.name.partition(".")[0]] = json.loads(file.read_text())
        assert json.loads((schema_folder() / file.name).read_text()) == released
    assert newest.keys() == facts["values"].keys()
    for name, released in newest.items():
        value = bytes.fromhex(facts["values"][name])
        assert fastavro.schemaless_reader(
            BytesIO(value[10:]), released, Family(name).current.definition
        )
        assert DECODERS[name](value)


def test_the_newest_version_has_a_set_with_every_schema():
    stored = Path(__file__).with_name(f"v{NEWEST.number}") / "schemas"
    assert {one.name for one in stored.iterdir()} == {one.name for one in schema_folder().iterdir()}


def test_the_journal_replays_to_the_same_verdicts(stored):
    result = replay(ExportedRecording(stored / "export"), Range())
    assert (result.matched, result.mismatches, result.incomplete) == (10, 0, 0)


def test_the_judge_goes_on_from_its_state_with_old_tokens_and_grants(stored, facts):
    with closing(Replica(stored / "judge")) as replica:
        state, offsets = State(replica, 0), count(100)
        stamper = Stamper(state.policy, state.policy_number, KEYRING)

        def reason(wiring, *sent, **attributes):
            raw = RawRecord("raw", 0, 0, facts["now"], *event("t", *sent, **attributes))
            return judge(stamper.stamp(raw, wiring).stamp, next(offsets), state).verdict.reason

        def answer(file):
            grant = Grant.from_json((stored / file).read_text())
            raw = RawRecord("grants", 0, 0, facts["now"], *submission_record(grant, "r", "by"))
            (notice,) = judge(stamp_request(stamper, raw)[1], next(offsets), state).notices
            return notice.denial or notice.phase

        assert reason("a", {"é": 1.5}, facts["live"], subject="s") == "loop"
        assert reason("start", {"é": 1.5}, subject="s", id="first") == "duplicate"
        assert reason("a", "new", facts["spent"]) == "events"
        assert reason("b", "new", facts["live"]) == "kill-switch"
        assert [answer("used-grant.json"), answer("grant.json")] == ["already-used", "admitted"]
    evidence = Refusal.from_json((stored / "refusal.json").read_text()).evidence
    assert evidence.computed_digest() == evidence.digest


def test_the_join_and_the_watch_go_on_from_theirs(stored, facts):
    with closing(Replica(stored / "join")) as replica:
        (joined,) = Joiner(replica).take(Tick(facts["now"] + 9999), 8)
        assert joined.offset == 7
    with closing(Replica(stored / "watch")) as replica, closing(Replica(stored / "judge")) as other:
        watch = Watch(replica, State(other, 0).policy.topology)
        watch.hear(envelopes.SIGNALS.decode(bytes.fromhex(facts["values"]["signal"])), facts["now"])
        (alarm,) = watch.publish(facts["now"] + 9999, lambda _: None)
        assert (alarm.revision, alarm.count) == (2, 2)


def test_a_loop_goes_on_from_a_crash(stored):
    loop = Loop("job", store=Files(stored / "loops"), clock=lambda: LOOP_TIME)
    again = {"id": "new", "entity": "entity-0", "time": LOOP_TIME}
    with loop.run() as run:
        assert [item["id"] for item in run.due([*ITEMS, again])] == []
    assert (run.interrupted, run.skipped["cooldown"]) == ([ITEMS[2]], 1)
    assert loop.status("entity-1").key.attempts == 1
    assert [finding.kind for finding in loop.report().findings] == ["in-flight"]


@pytest.mark.parametrize("table", ["judge", "join", "watch"])
def test_a_table_of_a_newer_release_is_refused(stored, facts, table, monkeypatch):
    monkeypatch.setattr("lockgroove.core.policy.versions.NEWEST", Version(number=0))
    opens = {
        "judge": lambda store: State(store, 0),
        "join": Joiner,
        "watch": lambda store: Watch(store, None).publish(facts["now"] * 2, lambda _: None),
    }
    with closing(Replica(stored / table)) as replica, pytest.raises(LockgrooveError, match="newer"):
        opens[table](replica)
