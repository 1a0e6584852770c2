"""The auditor passes a sound deployment, and each of its checks fails on a planted fault."""

import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from chaos import topologies
from chaos.auditor import Check, Findings, audit, check_replay, gather, run_replay
from chaos.clock import Clock
from chaos.deployment import Deployment
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.reader import Reader
from tests.support.programs import ROOT


def verdict_where(condition):
    return f"""rowid = (SELECT verdict.rowid FROM verdict JOIN raw USING (place)
        WHERE {condition} LIMIT 1)"""


def ruled(ruling, condition):
    return f"""UPDATE verdict SET topic = '{ruling}', ruling = '{ruling}'
        WHERE {verdict_where(condition)}"""


def off_by_one(counter, topic):
    return f"""UPDATE verdict SET {counter} = {counter} + 1
        WHERE {verdict_where(f"topic = '{topic}' AND type = 'essay'")}"""


LAP = "type = 'draft' AND depth = 2 AND topic = 'delivered'"
CUT = "topic = 'suppressed-loop'"
PARKED, RELEASED = "reason = 'kill-switch'", "released_from IS NOT NULL"
POISON = "reason = 'too-deep'"
PLANTS = {
    "a verdict is lost": (Check.VERDICTS, f"DELETE FROM verdict WHERE {verdict_where(LAP)}"),
    "a record is changed": (Check.VERDICTS, "UPDATE verdict SET whole = '' WHERE rowid = 1"),
    "a verdict is invented": (Check.VERDICTS, "DELETE FROM raw WHERE rowid = 1"),
    "a note is delivered": (
        Check.VERDICTS,
        "UPDATE raw SET type = 'lockgroove.call' WHERE type = 'export'",
    ),
    "an echo is not joined": (
        Check.PROVENANCE,
        f"UPDATE verdict SET cause = NULL WHERE {verdict_where('answers IS NOT NULL')}",
    ),
    "a depth is wrong": (Check.PROVENANCE, off_by_one("depth", "delivered")),
    "a resend is taken for new": (
        Check.REJECTIONS,
        f"""UPDATE verdict SET reason = NULL WHERE {verdict_where("reason = 'duplicate'")}""",
    ),
    "a good record is rejected": (Check.REJECTIONS, ruled("rejected", LAP)),
    "a spiral is suppressed": (Check.SPIRALS, ruled("suppressed-loop", LAP)),
    "a spiral breaks off": (
        Check.SPIRALS,
        "UPDATE raw SET planted = 'spiral 4' WHERE type = 'task.open' AND planted IS NOT NULL",
    ),
    "a loop is delivered": (Check.LOOPS, ruled("delivered", CUT)),
    "a loop breaks off": (Check.LOOPS, f"DELETE FROM verdict WHERE {verdict_where(CUT)}"),
    "a page is refused": (Check.PAGES, ruled("rejected", "type = 'page.raised'")),
    "tokens are off": (Check.COUNTERS, off_by_one("total_tokens", "delivered")),
    "cost is off": (Check.COUNTERS, off_by_one("total_cost", "delivered")),
    "events are off": (Check.COUNTERS, off_by_one("events_left", "delivered")),
    "evidence is off": (Check.COUNTERS, off_by_one("events_on_record", "budget-exhausted")),
    "a report is lost": (Check.COUNTERS, "DELETE FROM report WHERE rowid = 1"),
    "a try is charged too little": (
        Check.COUNTERS,
        "UPDATE raw SET tokens = '4000' WHERE type = 'lockgroove.spend'",
    ),
    "a budget is overrun": (
        Check.COUNTERS,
        ruled("delivered", "topic = 'budget-exhausted' AND type = 'row'"),
    ),
    "a grant is called twice": (Check.GRANTS, "INSERT INTO call SELECT * FROM call LIMIT 1"),
    "a call has no grant": (Check.GRANTS, "INSERT INTO call VALUES ('None')"),
    "a grant is admitted twice": (
        Check.GRANTS,
        "INSERT INTO notice SELECT * FROM notice WHERE phase = 'admitted' LIMIT 1",
    ),
    "the shallower cause is the parent": (
        Check.CAUSES,
        "UPDATE verdict SET cause = links, links = cause WHERE links IS NOT NULL",
    ),
    "a link is lost": (Check.CAUSES, "UPDATE verdict SET links = NULL"),
    "an element is lost": (Check.VERDICTS, "DELETE FROM verdict WHERE place LIKE '%#3'"),
    "an element that loops is delivered": (Check.LOOPS, ruled("delivered", "place LIKE '%#2'")),
    "a poison record stops at the stamp": (Check.VERDICTS, f"DELETE FROM verdict WHERE {POISON}"),
    "a rename is ignored": (
        Check.PROVENANCE,
        "UPDATE verdict SET wiring = 'reviser' WHERE wiring = 'editor'",
    ),
    "a new limit is ignored": (
        Check.COUNTERS,
        """UPDATE control SET value = replace(value, '"events":22', '"events":20')""",
    ),
    "a stopped wiring goes on": (
        Check.SWITCHES,
        f"UPDATE verdict SET reason = NULL WHERE {verdict_where(PARKED)}",
    ),
    "a parked event is never released": (
        Check.SWITCHES,
        f"DELETE FROM verdict WHERE {verdict_where(RELEASED)}",
    ),
    "a parked event is released twice": (
        Check.SWITCHES,
        f"INSERT INTO verdict SELECT * FROM verdict WHERE {verdict_where(RELEASED)}",
    ),
    "a switch trips too soon": (
        Check.SWITCHES,
        """UPDATE control SET value = replace(value, '"loops":3', '"loops":300')""",
    ),
    "a subject passes its limit": (Check.WINDOWS, ruled("delivered", "reason = 'subject-limit'")),
    "a lineage passes its rate": (Check.WINDOWS, ruled("delivered", "reason = 'rate'")),
    "an event is not paced": (Check.WINDOWS, "UPDATE verdict SET not_before = NULL"),
    "a forgotten path still cuts": (
        Check.EXPIRY,
        ruled("suppressed-loop", "type = 'reminder' AND depth = 1"),
    ),
    "an expired token is taken": (
        Check.EXPIRY,
        "UPDATE verdict SET reason = NULL WHERE reason = 'expired-cause'",
    ),
    "two deliveries change places": (
        Check.ORDER,
        "UPDATE delivery SET turn = -1 WHERE rowid = (SELECT max(rowid) FROM delivery)",
    ),
    "a delivery is lost": (Check.ORDER, "DELETE FROM delivery WHERE rowid = 1"),
    "a delivery is doubled": (Check.ORDER, "INSERT INTO delivery SELECT * FROM delivery LIMIT 1"),
    "a delivery is changed": (Check.ORDER, "UPDATE delivery SET carried = '' WHERE rowid = 1"),
    "a lineage overspends": (
        Check.LINEAGE_CAPS,
        "UPDATE spending SET tokens = 401 WHERE rowid = 1",
    ),
    "an account overspends": (Check.ACCOUNT_CAPS, "UPDATE spending SET account = 'one', time = 0"),
    "an output is not the accepted one": (Check.GRANTS, "UPDATE notice SET output = 'another'"),
}


@contextmanager
def played(bootstrap, folder, **options):
    deployment = Deployment(bootstrap, folder, Clock(240), workers=1, **options)
    try:
        with deployment:
            deployment.play(seed=1, events=1500, meanwhile=lambda traffic: None)
        yield deployment
    finally:
        cluster, name = Cluster(bootstrap), deployment.name
        ours = [topic for topic in cluster.partition_counts() if topic.startswith(name)]
        for deleted in cluster.admin.delete_topics(ours).values() if ours else ():
            deleted.result()


def evidence_of(deployment):
    return gather(deployment.bootstrap, deployment.name, deployment.deeds, ":memory:")


def full_audit(deployment):
    with closing(evidence_of(deployment)) as evidence:
        findings = audit(evidence)
    check_replay(run_replay(deployment.bootstrap, deployment.file, 120), findings)
    return findings


def test_each_planted_fault_fails_its_check(bootstrap, tmp_path):
    with played(bootstrap, tmp_path) as deployment:
        findings = full_audit(deployment)
        assert not findings.failed, str(findings)

        with closing(evidence_of(deployment)) as sound:
            for name, (check, statement) in PLANTS.items():
                with closing(sqlite3.connect(":memory:")) as evidence:
                    sound.backup(evidence)
                    assert evidence.execute(statement).rowcount, name
                    assert audit(evidence).faults[check], name

        # In Kafka itself: a second copy of a verdict counts only once it is committed.
        cluster, topic = Cluster(bootstrap), f"{deployment.name}.rejected"
        with Reader(cluster, "test") as reader:
            verdict, *_ = reader.read_topic(topic)
        producer = cluster.producer(topic)
        for end, faults in [(producer.abort_transaction, 0), (producer.commit_transaction, 2)]:
            producer.begin_transaction()
            producer.produce(topic, verdict.value(), verdict.key(), headers=verdict.headers())
            producer.flush(30)
            end(30)
            with closing(evidence_of(deployment)) as evidence:
                assert audit(evidence).faults[Check.VERDICTS] == faults


def test_a_faulty_judge_is_caught(bootstrap, tmp_path, monkeypatch):
    def with_one_window(settings, upgraded=topologies.upgraded):
        """On a busy machine, calls are too slow to pass an account's cap in a short window."""
        settings = upgraded(settings)
        return settings | {"account_budget": settings["account_budget"] | {"per": "1h"}}

    monkeypatch.setattr(topologies, "upgraded", with_one_window)
    with played(bootstrap, tmp_path, worker_module="tests.chaos.careless_worker") as deployment:
        findings = full_audit(deployment)
    caps = {Check.LINEAGE_CAPS, Check.ACCOUNT_CAPS}
    caught = {check for check in Check if findings.faults[check]}
    assert caught >= {Check.LOOPS, Check.COUNTERS, Check.ORDER, Check.REPLAY, *caps}, str(findings)
    assert not caught & {Check.VERDICTS, Check.PROVENANCE, Check.PAGES}, str(findings)
    assert findings.examined[Check.REPLAY], "the replay must have run, and disagreed"


@pytest.mark.parametrize(
    ("status", "report", "passes"),
    [
        (0, '{"records": 5, "mismatches": 0, "incomplete": 0}', True),
        (1, '{"records": 5, "mismatches": 0, "incomplete": 0}', False),
        (0, '{"records": 5, "mismatches": 1, "incomplete": 0}', False),
        (0, '{"records": 5, "mismatches": 0, "incomplete": 1}', False),
        (0, '{"records": 4, "mismatches": 0, "incomplete": 0}', False),
        (0, "", False),
    ],
)
def test_only_a_whole_and_clean_replay_passes(status, report, passes):
    findings = Findings()
    findings.examined[Check.PROVENANCE] = 5
    check_replay(subprocess.CompletedProcess([], status, report, ""), findings)
    assert (Check.REPLAY not in findings.failed) == passes


def test_a_check_that_examined_nothing_fails():
    assert Findings().failed == set(Check)


def test_the_auditor_imports_nothing_from_the_product():
    files = list((ROOT / "chaos" / "auditor").glob("*.py"))
    imports = [
        line for file in files for line in file.read_text().splitlines() if "import " in line
    ]
    assert imports
    assert not [line for line in imports if "lockgroove" in line]
    program = "import sys, chaos.auditor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "chaos.auditor.lineages" in loaded
    assert not [module for module in loaded if module.startswith("lockgroove")]
