import json
import math
import random

import avro.datafile
import avro.io
import pytest
from confluent_kafka import TopicPartition
from msgspec.structs import replace

from lockgroove.audit.replay import Range, replay
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.journal import EventId
from lockgroove.recovery import Recovery
from lockgroove.wire.envelopes import encode_record, encode_verdict, lineage_headers
from tests.support.grants import APPROVERS, Exhausted, grant_for
from tests.support.memory import Memory, event, outcome, topology_text
from tests.support.programs import eventually, lockgroove
from tests.support.recordings import MemoryRecording
from tests.support.topics import delete_topic


def kinds(recording, within=None):
    return [finding.kind for finding in replay(recording, within or Range()).findings]


def test_each_kind_of_mismatch_is_found_and_token_bytes_are_not_one():
    memory = Memory()
    root, child, _ = memory.chain(0, 1, 0)
    elsewhere = replace(child.verdict, event=root.verdict.event.rpartition("-")[0] + "-99")
    for planted, found in [
        ([root, child._replace(token="other")], []),
        ([root], ["missing"]),
        ([root, child, child], ["doubled"]),
        ([root, child, child._replace(verdict=elsewhere)], ["extra"]),
        ([root, child._replace(verdict=replace(child.verdict, depth=7))], ["different"]),
        ([root, child._replace(record=replace(child.record, value=b"2"))], ["different"]),
        (
            [root, child._replace(verdict=replace(child.verdict, verdict=Ruling.REJECTED))],
            ["different"],
        ),
    ]:
        memory.verdicts[:-1] = planted
        assert kinds(MemoryRecording(memory)) == found


def test_a_range_reports_only_what_is_in_it():
    memory = Memory()
    early = memory.emit("start", key="k")
    memory.wait("1h")
    late = memory.emit("start", key="k")
    del memory.verdicts[0]
    recording = MemoryRecording(memory)
    assert kinds(recording, Range(since=memory.now)) == []
    assert kinds(recording, Range(until=memory.now - 1)) == ["missing"]
    assert kinds(recording, Range(lineage=EventId.parse(late.verdict.root))) == []
    assert kinds(recording, Range(lineage=EventId.parse(early.verdict.root))) == ["missing"]


def test_a_missing_or_doubled_recovery_notice_is_found():
    memory = Exhausted()
    memory.claimed()
    admitted, claimed = memory.notices
    for notices, found in [([admitted], ["missing"]), ([admitted, claimed, claimed], ["doubled"])]:
        memory.notices = notices
        assert kinds(MemoryRecording(memory)) == found


@pytest.mark.parametrize("seed", range(8))
def test_wherever_the_start_is_deleted_nothing_mismatches_and_nothing_lost_matches(seed):
    dice = random.Random(seed)
    memory = Memory(a='subject_limit = { events = 3, per = "1m" }', partitions=1, loops=6)
    for step in range(150):
        causes = [one for one in memory.verdicts[-12:] if one.token]
        cause = dice.choice(causes) if causes and dice.random() < 0.7 else None
        wiring = dice.choice("ab") if cause else "start"
        memory.emit(wiring, cause, dice.randrange(4), subject="s", id=dice.randrange(9))
        memory.wait(f"{dice.randrange(1, 20)}s")
        if step == 75:
            memory.change(a='subject_limit = { events = 2, per = "1m" }', partitions=1)
    recording, start = MemoryRecording(memory), dice.randrange(1, 140)
    recording.starts[0] = start
    result = replay(recording, Range())
    lost = sum(EventId.parse(one.verdict.root).offset < start for one in memory.verdicts)
    assert result.findings == []
    assert result.incomplete >= lost > 0
    assert result.matched + result.incomplete == 150


def test_a_hard_life_replays_clean_on_kafka_and_from_its_export(deploy):
    def topology(events):
        extra = f"{APPROVERS}[budget]\nevents = {events}"
        return topology_text(extra, top='retention = "10s"', loops=2, partitions=2)

    site = deploy(topology(3))
    worker = site.worker().ready()
    idle = site.emit("start", data="idle")
    site.send_all("start", [event(data=n) for n in range(300)])
    worker.kill()
    worker = site.worker().ready()
    site.verdicts(301)
    root = site.emit("start", data=0, id="r", subject="s/1")
    loop, _ = (site.emit("a", root, 0, subject="s/1", id=n) for n in range(2))
    eventually(lambda: site.alarms("trip"))
    assert outcome(site.emit("a", root, "parked")) == "suppressed-loop:kill-switch"
    site.cli("wiring", "resume", "a", "--release")
    site.verdicts(306)
    refused = site.emit("a", site.emit("a", root, 1), 2)
    site.write(topology(9))
    site.cli("apply")
    site.handlers('@app.handler("b", consumes=["x"])\ndef b(event, call): call.emit("ok")').ready()
    with Recovery(site.file, bootstrap=site.cluster.bootstrap) as recovery:
        assert recovery.submit(grant_for(refused)).ok
    accepted = site.verdicts(309)[-1]
    eventually(lambda: b"\x08" in {one.value()[10:11] for one in site.read("journal")}, "a tick")
    worker.stop()

    secret = site.environment.pop("LOCKGROOVE_SECRET")
    everything = site.cluster.partitions(*map(site.names.of, ("journal", *Ruling)))

    def traces():
        return site.cluster.end_offsets(everything), site.cluster.committed(
            site.names.judge, everything
        )

    before = traces()
    (clean,) = site.json("replay")
    assert (clean["matched"], clean["mismatches"], clean["incomplete"]) == (309 + 3, 0, 0)
    assert traces() == before

    site.cli("journal", "export", "out")
    offline = {"env": site.environment | {"LOCKGROOVE_BOOTSTRAP": "", "LOCKGROOVE_TOPOLOGY": ""}}
    for command in (("replay",), ("why", loop.verdict.event), ("why", accepted.verdict.event)):
        exported = lockgroove(*command, "--from", site.folder / "out", "--json", **offline)
        assert [json.loads(exported.stdout)] == site.json(*command)
    path = site.json("why", accepted.verdict.event)[0]["path"]
    assert [hop["verdict"] for hop in path[-3:]] == ["budget-exhausted", "attempt", "delivered"]
    assert site.json("why", "--id", "r")[0]["event"] == root.verdict.event
    with avro.datafile.DataFileReader(
        (site.folder / "out/delivered.avro").open("rb"), avro.io.DatumReader()
    ) as file:
        assert b'"idle"' in {one["value"]["record"]["value"] for one in file}

    def plant(topic, judged):
        value = encode_verdict(judged.verdict, judged.token, encode_record(judged.record))
        site.producer.produce(site.names.of(topic), value, headers=lineage_headers(*judged[:2]))
        site.producer.flush()

    def delete(topic, before=math.inf):
        at = site.cluster.end_offsets(site.cluster.partitions(site.names.of(topic)))
        cuts = [TopicPartition(*one, min(before, end)) for one, end in at.items()]
        for done in site.cluster.admin.delete_records(cuts).values():
            done.result()

    plant("delivered", idle)
    spent = site.names.of("budget-exhausted")
    delete_topic(site, spent)
    eventually(lambda: spent not in site.cluster.partition_counts())
    site.worker(LOCKGROOVE_SECRET=secret).ready().stop()
    assert {one["kind"] for one in site.json("replay", status=1)[0]["findings"]} == {
        "doubled",
        "missing",
    }
    plant("budget-exhausted", refused._replace(verdict=replace(refused.verdict, depth=9)))
    assert "depth (9, and should be 2)" in site.cli("replay", status=1).stdout

    delete("delivered")
    delete("budget-exhausted")
    delete("journal", before=20)
    (cut,) = site.json("replay")
    assert cut["mismatches"] == 0
    assert cut["matched"] <= len(site.read("suppressed-loop")) + len(site.read("recovery"))
    assert cut["incomplete"] > 200
