"""Whatever happens to a worker, each raw record gets one verdict and every counter is exact."""

import shutil
import signal
from collections import Counter
from decimal import Decimal

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from lockgroove.wire.envelopes import decode_verdict
from tests.support.memory import event, topology_text
from tests.support.programs import eventually

LINEAGES, EVENTS_BUDGET = 8, 150
TOPOLOGY = topology_text(f"[budget]\nevents = {EVENTS_BUDGET}\ncost = 1000", a="charge.cost = 0.1")
SMALL_BATCHES = ("--batch-size", "50")


class Load:
    """Children of a few roots. With no ids, a record judged twice cannot hide as a resend."""

    def __init__(self, site):
        self.site = site
        self.roots = site.ask_all("start", (event(data=n, key=f"k{n}") for n in range(LINEAGES)))
        self.children = 0

    def send(self, each):
        numbers = range(self.children, self.children + each)
        self.children += each
        self.site.send_all(
            "a",
            (
                # Every tenth repeats its root.
                event("t", {"n": n} if n % 10 else int(root.record.value), root, key=f"{n}")
                for n in numbers
                for root in self.roots
            ),
        )

    def audit(self):
        site, sent = self.site, LINEAGES * (1 + self.children)
        site.verdicts(sent)
        probes = site.ask_all("b", (event("probe", None, root) for root in self.roots))
        verdicts = site.final_verdicts()
        raw = [one for wiring in ("start", "a", "b") for one in site.read(f"raw.{wiring}")]
        assert Counter(
            (one.record.topic, one.record.partition, one.record.offset, one.record.value)
            for one in verdicts
        ) == Counter((one.topic(), one.partition(), one.offset(), one.value()) for one in raw)

        loops = len(range(0, self.children, 10))
        assert self.children - loops > EVENTS_BUDGET, "the load must spend the budget"
        for probe in probes:
            root = probe.verdict.root
            assert Counter(one.verdict.verdict for one in verdicts if one.verdict.root == root) == {
                "delivered": EVENTS_BUDGET,
                "suppressed-loop": loops,
                "budget-exhausted": self.children + 2 - loops - EVENTS_BUDGET,
            }
            assert probe.verdict.evidence.events == EVENTS_BUDGET
            assert Decimal(probe.verdict.evidence.cost) == Decimal("0.1") * self.children


def uncommitted_count(site, suffix):
    topic = site.names.of(suffix)
    consumer = site.cluster.consumer(
        "x", isolation_level="read_uncommitted", enable_partition_eof=True
    )
    partitions = site.cluster.partitions(topic)
    consumer.assign([TopicPartition(*at, 0) for at in partitions])
    records = ends = 0
    while ends < len(partitions):
        message = consumer.poll(30)
        records, ends = records + (not message.error()), ends + bool(message.error())
    consumer.close()
    return records


@pytest.mark.parametrize(
    ("stage", "written", "points"),
    [
        ("stamp", "journal", ["before", "inside", "offsets-sent", "committed"]),
        ("judge", "delivered", ["before", "inside", "offsets-sent", "committed", "stored"]),
    ],
)
def test_a_kill_at_each_point_of_a_commit(deploy, stage, written, points):
    site = deploy(TOPOLOGY)
    worker = site.worker().ready()
    load = Load(site)
    worker.stop()
    for point in points:
        load.send(45)
        victim = site.worker("disk", *SMALL_BATCHES, fault=(stage, point, 2))
        assert victim.ended() == -signal.SIGKILL, victim.log
    site.worker().ready()
    load.audit()
    assert uncommitted_count(site, written) > len(site.read(written)), "no transaction was cut"


def test_a_restart_on_an_empty_disk_waits_out_the_open_transaction(deploy):
    site = deploy(TOPOLOGY)
    site.environment["LOCKGROOVE_KAFKA_TRANSACTION_TIMEOUT_MS"] = "8000"
    victim = site.worker("disk", *SMALL_BATCHES, fault=("judge", "offsets-sent", 14)).ready()
    load = Load(site)
    load.send(200)
    assert victim.ended() == -signal.SIGKILL
    shutil.rmtree(site.folder / "disk")
    site.worker().ready()
    load.audit()


def test_a_client_call_that_never_returns_ends_the_worker(deploy):
    site = deploy(TOPOLOGY)
    victim = site.worker("disk", *SMALL_BATCHES, fault=("judge", "stuck", 12)).ready()
    load = Load(site)
    load.send(200)
    assert victim.ended() == 1
    assert "stuck in send_offsets_to_transaction" in victim.log
    site.worker().ready()
    load.audit()


def test_workers_join_and_leave_under_load(deploy):
    site = deploy(TOPOLOGY)
    first = site.worker("first", *SMALL_BATCHES).ready()
    load = Load(site)
    second = site.worker("second", *SMALL_BATCHES)
    eventually(lambda: load.send(2) or "] ready" in second.log)
    eventually(lambda: load.send(2) or "lockgroove_verdicts_total{" in second.get("/metrics").text)
    load.send(100)
    first.stop()
    load.send(100)
    site.worker("first", *SMALL_BATCHES).ready()  # Its disk is out of date by now.
    load.send(20)
    second.stop()
    load.audit()


@pytest.mark.parametrize(
    ("stage", "point"), [("judge", "frozen-before"), ("stamp", "frozen-inside")]
)
def test_a_zombie_is_fenced(deploy, stage, point):
    site = deploy(TOPOLOGY)
    site.environment["LOCKGROOVE_KAFKA_TRANSACTION_TIMEOUT_MS"] = "6000"
    zombie = site.worker("zombie", *SMALL_BATCHES, fault=(stage, point, 12)).ready()
    load = Load(site)
    load.send(200)
    zombie.wait_for("struck")
    site.worker("heir").ready()
    site.verdicts(LINEAGES * 201)
    zombie.popen.send_signal(signal.SIGCONT)
    zombie.wait_for("aborting a transaction")
    load.audit()


def test_damaged_state_is_rebuilt_and_rewound_groups_repeat_nothing(deploy):
    site = deploy(TOPOLOGY)
    worker = site.worker().ready()
    load = Load(site)
    load.send(100)
    site.verdicts(LINEAGES * 101)
    worker.stop()
    for file in site.folder.glob("disk/*/judge/*/MANIFEST-*"):
        file.write_bytes(b"rubbish" * 100)
    admin, start = site.cluster.admin, site.cluster.partitions(site.names.journal)
    rewind = ConsumerGroupTopicPartitions(
        site.names.judge, [TopicPartition(*at, 0) for at in start]
    )
    admin.alter_consumer_group_offsets([rewind])[site.names.judge].result()
    admin.delete_consumer_groups([site.names.stamp])[site.names.stamp].result()
    load.send(100)
    assert "rebuilding damaged state" in site.worker().ready().log
    load.audit()


def test_a_disk_from_an_earlier_deployment_of_that_name_is_not_believed(deploy):
    site = deploy(TOPOLOGY)
    worker = site.worker().ready()
    old = site.emit("start", id="same")
    worker.stop()
    ours = [name for name in site.cluster.partition_counts() if name.startswith(site.names.prefix)]
    for deleted in site.cluster.admin.delete_topics(ours).values():
        deleted.result()
    eventually(lambda: not site.cluster.partition_counts().keys() & set(ours))
    assert "another changelog" in site.worker().ready().log
    site.send_all("start", [event(id="same")])
    site.send_all("a", [event(data=1, cause=old)])
    (rejected,) = eventually(lambda: site.read("rejected"))
    assert decode_verdict(rejected.value()).verdict.reason == "bad-token"
    assert len(eventually(lambda: site.read("delivered"))) == 1
