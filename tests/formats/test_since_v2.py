"""What version 2 added to the stored formats opens whole in this release."""

import json
import shutil
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from lockgroove import BudgetExhausted, Guard, LoopDetected
from lockgroove.audit.exports import ExportedRecording
from lockgroove.audit.replay import Range, replay
from lockgroove.core.judge import judge
from lockgroove.core.judge.state import State
from lockgroove.core.model.journal import EventId, Release
from lockgroove.core.ordering.numbering import Numbering
from lockgroove.engine.deliver import DeliverStage
from lockgroove.notifier.bookmark import Bookmark
from lockgroove.runtime.progress import Progress
from lockgroove.storage.rocksdb import Replica
from lockgroove.wire.destinations import Destinations
from lockgroove.wire.grant_files import read_grant
from lockgroove.wire.grants import stamp_request, submission_record
from lockgroove.wire.records import RawRecord
from lockgroove.wire.routing import read_verdict
from lockgroove.wire.stamp import Stamper
from lockgroove.worker import numberings
from tests.formats.since_v2 import RULES
from tests.formats.writing import KEYRING, from_json
from tests.support.memory import Memory, event

SETS = sorted(Path(__file__).parent.glob("v*/since-v2"))


@pytest.fixture(params=SETS, ids=lambda one: one.parent.name)
def stored(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "stored"))


@pytest.fixture
def facts(stored):
    return json.loads((stored / "facts.json").read_text())


class Judge:
    def __init__(self, replica, facts):
        self.state, self._facts, self._offsets = State(replica, 0), facts, count(100)
        self.stamper = Stamper(self.state.policy, self.state.policy_number, KEYRING)

    def stamp(self, wiring, lineage, data, type="t", **attributes):
        sent = event(type, data, self._facts["tokens"][lineage], **attributes)
        return self.stamper.stamp(RawRecord("raw", 0, 0, self._facts["now"], *sent), wiring).stamp

    def take(self, entry):
        return judge(entry, next(self._offsets), self.state)

    def ask(self, lineage, tokens):
        id = f"{next(self._offsets):016}"
        asked = {"tokens": tokens, "starts": True}
        stamp = self.stamp("b", lineage, asked, "lockgroove.reserve", id=id, tryid=id)
        (permit,) = self.take(stamp).permits
        return permit.decision, permit.reason


@pytest.fixture
def judging(stored, facts):
    with closing(Replica(stored / "judge")) as replica:
        yield Judge(replica, facts)


def test_there_is_a_set():
    assert SETS


def test_the_journal_replays_to_the_same_verdicts_permits_and_halts(stored):
    result = replay(ExportedRecording(stored / "export"), Range())
    assert (result.matched, result.mismatches, result.incomplete) == (12, 0, 0)


def test_a_reservation_an_account_and_a_cancellation_still_hold(judging, facts):
    assert judging.ask("holding", 41) == ("wait", "tokens")
    assert judging.ask("spending", 41) == ("wait", "account")
    assert judging.take(judging.stamp("a", "cancelled", "new")).verdict.reason == "cancelled"
    output = judging.stamp("a", "holding", "new", tryid=facts["try"], tryrecords=1, spenttokens=10)
    assert judging.take(output).verdict.spent.total_tokens == "10"
    assert judging.ask("holding", 90) == ("granted", None)


def test_a_rename_a_range_grant_and_a_joint_grant_still_hold(judging, stored, facts):
    again = judging.stamp("new", "lap", "lap")
    assert judging.take(again).verdict.cycle == ("new",)
    granted, joint = (
        read_grant((stored / f"{name}-grant.json").read_text(), name) for name in ("range", "joint")
    )
    released, waiting = (
        judging.take(
            Release.of(terms.root, EventId.parse(terms.event), again, facts["now"], granted.id)
        )
        for terms in (part.terms for part in joint.parts)
    )
    assert (released.verdict, waiting.verdict.verdict) == (None, "delivered")
    for part in joint.parts:
        raw = RawRecord("grants", 0, 0, facts["now"], *submission_record(part, "r", "by"))
        (notice,) = judging.take(stamp_request(judging.stamper, raw)[1]).notices
        assert notice.phase == "admitted"


def test_records_that_waited_in_the_outbox_go_out_in_order(stored, facts):
    first, *rest = from_json(facts["outbox"])
    with closing(Replica(stored / "deliver")) as table:
        stage = DeliverStage(
            Memory(RULES).controls, lambda _: table, lambda _: rest, Destinations()
        )
        outputs = stage.process([first], facts["now"]).outputs
    assert [one.value for one in outputs] == [b"%d" % number for number in range(1, 8)]
    for one in outputs:
        verdict, _, record = read_verdict(one.value, one.headers, one.key)
        assert (verdict.wiring, verdict.depth, record.value) == ("ordered", 1, one.value)


def test_a_guard_remembers_its_steps_and_its_spending(stored):
    with Guard(tokens=100, rule="repeat", state=stored / "guard") as guard:
        with pytest.raises(BudgetExhausted):
            guard.reserve(tokens=31)
        with pytest.raises(LoopDetected):
            guard.step("t", "seen")


def test_what_is_kept_with_a_groups_offsets_is_understood(facts):
    progress = Progress(*facts["progress"])
    assert [progress.is_finished(offset, "root") for offset in (5, 6, 7)] == [False, True, False]
    bookmark = Bookmark.decode(facts["bookmark"])
    assert (bookmark.trouble.why, bookmark.why_set_aside(4)) == ("503", "400")
    assert numberings.from_metadata(facts["numbering"]) == Numbering(7, 2)
