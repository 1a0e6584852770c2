"""A worker's own copy of the state is trusted only when it is intact, and restoring is patient."""

import os
import re
import resource
import shutil
from decimal import Decimal
from random import Random

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from lockgroove.storage.rocksdb import Checkpoint, DamagedStateError, Replica
from tests.support.memory import event, topology_text

TOPOLOGY = topology_text(a="charge.cost = 1", partitions=1)


class Lineages:
    """Each has one more child at each `grow`, whose verdict must carry the whole count on."""

    def __init__(self, site, count):
        self.site, self.laps = site, 0
        self.roots = site.ask_all("start", (event(data=n, id=str(n)) for n in range(count)))

    def send(self):
        self.laps += 1
        self.site.send_all("a", (event("lap", self.laps, root) for root in self.roots))

    def check(self):
        count = len(self.roots)
        verdicts = self.site.verdicts(count * (1 + self.laps))
        assert len(verdicts) == count * (1 + self.laps)
        assert {Decimal(one.verdict.spent.total_cost) for one in verdicts[-count:]} == {self.laps}

    def grow(self):
        self.send()
        self.check()


def stopped_with_state(site, count=5):
    worker = site.worker().ready()
    lineages = Lineages(site, count)
    lineages.grow()
    worker.stop()
    return lineages


def state_folder(site):
    return site.folder / "disk" / site.names.prefix / "judge" / "0"


def overwrite_the_middle(folder):
    """The table still opens, and its first keys, the checkpoint among them, can be read."""
    table = max(folder.glob("*.sst"), key=lambda file: file.stat().st_size)
    with table.open("r+b") as content:
        content.seek(table.stat().st_size // 4)
        content.write(Random(0).randbytes(table.stat().st_size // 4))


def test_damage_that_only_a_read_finds_is_rebuilt_without_a_restart(deploy):
    site = deploy(TOPOLOGY)
    lineages = stopped_with_state(site, 2000)
    overwrite_the_middle(state_folder(site))
    worker = site.worker().ready()
    assert "rebuilding" not in worker.log
    lineages.grow()
    assert worker.log.count("rebuilding damaged state") == 1
    worker.stop()
    worker = site.worker().ready()
    lineages.grow()
    assert "rebuilding" not in worker.log


def test_a_scan_does_not_take_a_damaged_block_for_the_end(tmp_path):
    replica, random = Replica(tmp_path / "0"), Random(0)
    replica.apply(((b"t%05d" % n, random.randbytes(50)) for n in range(5000)), Checkpoint("", 1, 1))
    assert len(replica.keys(b"t", b"u", None)) == 5000
    replica.close()
    overwrite_the_middle(tmp_path / "0")
    replica = Replica(tmp_path / "0")
    with pytest.raises(DamagedStateError, match="Corruption"):
        replica.keys(b"t", b"u", None)
    replica.wipe()
    assert replica.checkpoint is None
    assert replica.keys(b"t", b"u", None) == []


def test_each_file_of_the_state_may_be_cut_short_or_lost(deploy):
    site = deploy(TOPOLOGY)
    lineages = stopped_with_state(site)
    for pattern, keep in [("*.sst", 0.5), ("*.sst", None), ("MANIFEST-*", 0.8), ("CURRENT", None)]:
        files = list(state_folder(site).glob(pattern))
        assert files
        for file in files:
            os.truncate(file, int(file.stat().st_size * keep)) if keep else file.unlink()
        worker = site.worker().ready()
        lineages.grow()
        worker.stop()


def test_a_disk_with_no_room_loses_nothing_and_is_named(deploy):
    site = deploy(TOPOLOGY)
    worker = site.worker().ready()
    lineages = Lineages(site, 2000)
    lineages.grow()
    # There is room for its log, and none for the table that it writes on stopping.
    resource.prlimit(worker.popen.pid, resource.RLIMIT_FSIZE, (32 << 10, 32 << 10))
    worker.stop()
    assert "cannot write state" in worker.log
    site.worker().ready()
    lineages.grow()


def test_a_checkpoint_past_the_end_of_the_changelog_is_not_believed(deploy):
    site = deploy(TOPOLOGY)
    lineages = stopped_with_state(site)
    # As if the brokers had lost the log's tail: this copy knows of changes that it lacks.
    replica = Replica(state_folder(site))
    have, keys = replica.checkpoint, replica.keys(b"\x01", b"\xff", None)
    replica.apply(dict.fromkeys(keys).items(), Checkpoint(have.topic_id, 10**6, have.time))
    replica.close()
    assert "ahead of the changelog" in site.worker().ready().log
    lineages.grow()


def test_a_checkpoint_older_than_the_tombstones_is_not_believed(deploy):
    site = deploy(TOPOLOGY)
    lineages = stopped_with_state(site)
    # It stands for a key whose deletion was compacted away while this copy slept.
    replica = Replica(state_folder(site))
    replica.apply([(b"\xfeoutlived", b"its tombstone")], replica.checkpoint)
    replica.close()
    other = site.worker("other").ready()
    lineages.grow()
    other.stop()
    brief = ConfigEntry("delete.retention.ms", "1", incremental_operation=AlterConfigOpType.SET)
    changelog = ConfigResource("topic", site.names.changelog("judge"), incremental_configs=[brief])
    site.cluster.admin.incremental_alter_configs([changelog])[changelog].result()

    worker = site.worker().ready()
    assert "may have missed deletions" in worker.log
    lineages.grow()
    worker.stop()
    replica = Replica(state_folder(site))
    assert replica.get(b"\xfeoutlived") is None
    replica.close()


SLOW_RESTORE = """
import time
from lockgroove.cli import main
from lockgroove.worker import changelog

def restore_slowly(self, restore_some=changelog.Changelog.restore_some):
    if self.topic.endswith("judge-changelog"):
        time.sleep(0.1)
        print("one step of the restore", flush=True)
    return restore_some(self)

changelog._RECORDS_PER_STEP = 10
changelog.Changelog.restore_some = restore_slowly
main()
"""


def test_a_restore_that_outlasts_the_poll_interval_keeps_its_place_in_the_group(deploy):
    site = deploy(TOPOLOGY)
    lineages = stopped_with_state(site, 250)
    shutil.rmtree(site.folder / "disk")
    lineages.send()
    worker = site.python(
        *("-c", SLOW_RESTORE, "worker", "--data-dir", site.folder / "disk", "--http", "0"),
        LOCKGROOVE_KAFKA_SESSION_TIMEOUT_MS="6000",
        LOCKGROOVE_KAFKA_MAX_POLL_INTERVAL_MS="6000",
    ).ready()
    assert worker.log.count("one step of the restore") * 0.1 > 6 * 1.5
    lineages.check()
    assert not re.search("(?i)max.?poll|maximum poll|aborting", worker.log)
