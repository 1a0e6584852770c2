"""A cluster as a platform team runs it: OAuth, no right to create topics, and KIP-848 groups."""

import shlex
import signal
import time

import pytest
from confluent_kafka import ConsumerGroupType, TopicPartition
from confluent_kafka.admin import AclBinding, AclBindingFilter
from confluent_kafka.cimpl import NewTopic

from lockgroove.devbroker.java import find_java
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.topics import alter_topics
from tests.support.endpoint import Endpoint
from tests.support.memory import event, outcome, topology_text
from tests.support.oauth_tokens import SHORT_LIFE
from tests.support.pages import PAGES, page_arrives
from tests.support.programs import ROOT, eventually, lacking
from tests.support.secured import SecuredBroker
from tests.support.site import Site
from tests.support.topics import create_topic
from tests.worker.test_client_settings import ANSWER
from tests.worker.test_crashes import LINEAGES, SMALL_BATCHES, TOPOLOGY, Load

pytestmark = pytest.mark.broker

# With group.protocol=consumer only the broker can shorten a session, which is 45 s by default.
SHORT_SESSIONS = {
    "group.consumer.min.session.timeout.ms": 8000,
    "group.consumer.session.timeout.ms": 8000,
    "group.consumer.min.heartbeat.interval.ms": 300,
    "group.consumer.heartbeat.interval.ms": 500,
}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    find_java() or lacking("Java 17")
    with SecuredBroker(tmp_path_factory.mktemp("managed") / "kafka", SHORT_SESSIONS) as broker:
        yield broker


def oauth_settings(broker, function="unsigned"):
    return {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(broker.certificate),
        "sasl.mechanism": "OAUTHBEARER",
        "oauth_cb": f"tests.support.oauth_tokens:{function}",
    }


def admit_by_token(broker, site):
    broker.admit(site.cli("acls", "--no-create").stdout, site.names.prefix)
    lines = [f"{name}={value}" for name, value in oauth_settings(broker).items()]
    for role in {one["role"] for one in site.json("acls")[0]}:
        lines += [f"[{role}]", f"sasl.oauthbearer.config={site.names.prefix}-{role}"]
    (site.folder / "client.properties").write_text("\n".join(lines))
    site.environment |= {
        "LOCKGROOVE_CLIENT_CONFIG": str(site.folder / "client.properties"),
        "LOCKGROOVE_BOOTSTRAP": broker.secured,
        "PYTHONPATH": f"{site.environment.get('PYTHONPATH', ROOT)}:{ROOT}",
    }


def create_listed_topics(site):
    script = site.cli("topics", "--no-tuning").stdout
    assert "segment" not in script
    wanted = []
    for words in map(shlex.split, script.splitlines()[1:]):
        options = list(zip(words, words[1:], strict=False))  # noqa: RUF007
        config = dict(value.split("=") for option, value in options if option == "--config")
        given = dict(options)
        wanted.append(NewTopic(given["--topic"], int(given["--partitions"]), config=config))
    for done in site.cluster.admin.create_topics(wanted).values():
        done.result()


def deny(site, operation, topic, role="worker"):
    who = f"User:{site.names.prefix}-{role}"
    rule = AclBinding("topic", topic, "literal", who, "*", operation, "deny")
    site.cluster.admin.create_acls([rule])[rule].result()
    return AclBindingFilter("topic", topic, "literal", who, "*", operation, "deny")


def protocol(site, group):
    return site.cluster.admin.describe_consumer_groups([group])[group].result().type


def test_every_role_works_with_tokens_consumer_groups_and_topics_created_beforehand(
    broker, tmp_path
):
    endpoint = Endpoint()
    extra = f'{PAGES}[owners."*"]\nwebhook = "{endpoint.url}"\nformat = "slack"'
    topology = topology_text(extra, a='cooldown = "1h"', b='topic = "$NAME-old"')
    with endpoint, Site(broker.bootstrap, tmp_path, topology) as site:
        names, adopted = site.names, site.topology.raw_topic("b")
        create_topic(site, adopted)
        admit_by_token(broker, site)
        site.environment["LOCKGROOVE_KAFKA_GROUP_PROTOCOL"] = "consumer"
        refused = site.worker()
        assert refused.ended() == 1
        assert "`lockgroove topics`" in refused.log

        create_listed_topics(site)
        worker = site.worker().ready()
        handler = site.handlers(ANSWER).ready()
        notifier = site.python("-m", "lockgroove", "notify").ready()
        root, answer = site.emit_answered("start", 1, "ask", subject="s")
        assert answer.record.type == "answer"
        site.cli("wiring", "stop", "b")
        assert outcome(site.emit("b", root, 2)).startswith("suppressed")
        site.cli("wiring", "resume", "b", "--release")
        assert outcome(site.verdicts(4)[3]) == "delivered"
        assert outcome(site.emit("b", root, 1, "ask", subject="s")) == "suppressed-loop:loop"
        eventually(lambda: endpoint.taken, "an alarm")
        site.cli("doctor")
        (found,) = site.json("status", status=3)
        assert [one["partitions"] for one in found["workers"]] == [4]
        assert [(one["wiring"], one["processes"]) for one in found["handlers"]] == [("a", 1)]
        assert found["last_hour"]["verdicts"]["suppressed-loop"] == 2
        deny(site, "alter_configs", names.journal, "operator")
        site.write(topology.replace("[kill_switch]", 'journal_retention = "2d"\n[kill_switch]'))
        assert (
            f"cannot change retention.ms of {names.journal}" in site.cli("apply", status=1).stderr
        )
        alter_topics(site.cluster, "retention.ms", {names.journal: "172800000"})
        site.cli("apply")
        for group in (names.stamp, names.judge, names.handler_group("a")):
            assert protocol(site, group) == ConsumerGroupType.CONSUMER
        assert page_arrives(site)
        for process in (notifier, handler, worker):
            process.stop()

        deny(site, "describe_configs", adopted)
        worker = site.worker().ready()
        assert f"cannot read the settings of {adopted}" in worker.log
        assert outcome(site.emit("b", root, 3, "page.raised")) == "delivered"
        worker.stop()

        assert "acls --allow-destroy" in site.cli("destroy", "--yes", status=1).stderr
        assert site.cluster.committed(names.judge, site.cluster.partitions(names.journal))
        broker.admit(site.cli("acls", "--no-create", "--allow-destroy").stdout, names.prefix)
        eventually(lambda: site.cli("destroy", "--yes", status=None).returncode == 0, "the ACLs")
        assert [one for one in site.cluster.partition_counts() if names.prefix in one] == [adopted]


@pytest.mark.parametrize("operation", ["read", "describe"])
def test_a_raw_topic_that_the_worker_may_not_use_waits_alone(broker, tmp_path, operation):
    topology = topology_text(PAGES, b='topic = "$NAME-old"', partitions=1)
    with Site(broker.bootstrap, tmp_path, topology) as site:
        adopted = site.topology.raw_topic("b")
        create_topic(site, adopted)
        site.worker("founder").ready().stop()
        settings = broker.admit(site.cli("acls").stdout, site.names.prefix)
        site.environment["LOCKGROOVE_CLIENT_CONFIG"] = str(settings)
        site.environment["LOCKGROOVE_BOOTSTRAP"] = broker.secured
        rule = deny(site, operation, adopted)
        site.worker().ready()
        site.send_all("b", [event(type="page.raised")])
        (alarm,) = eventually(lambda: site.alarms("input"))
        assert (alarm.reason, alarm.severity) == ("access-denied", "critical")
        assert page_arrives(site)

        site.cluster.admin.delete_acls([rule])[rule].result()
        assert outcome(site.verdicts(2)[1]) == "delivered:missing-cause"


def test_clients_that_are_never_polled_renew_their_tokens(broker):
    settings = oauth_settings(broker, "short_lived") | {"sasl.oauthbearer.config": "ANONYMOUS"}
    cluster = Cluster(broker.secured, settings)
    cluster.admin.create_topics([NewTopic("idle", 1)])["idle"].result()
    consumer, producer = cluster.consumer("idle"), cluster.producer("idle")
    consumer.list_topics(timeout=10)
    time.sleep(SHORT_LIFE + 2)

    producer.begin_transaction()
    producer.produce("idle", b"page")
    producer.commit_transaction(20)
    assert cluster.end_offsets([("idle", 0)])["idle", 0] > 0
    assert consumer.committed([TopicPartition("idle", 0)], timeout=20)[0].error is None
    consumer.assign([TopicPartition("idle", 0, 0)])
    assert consumer.poll(20).value() == b"page"
    consumer.close()


# The uniform assignor may give all of one raw topic to one worker, and leave the other idle.
@pytest.mark.parametrize(("stage", "assignor"), [("stamp", "range"), ("judge", "uniform")])
def test_consumer_protocol_groups_rebalance_and_fence_a_zombie(broker, tmp_path, stage, assignor):
    with Site(broker.bootstrap, tmp_path, TOPOLOGY + PAGES) as site:
        site.environment["LOCKGROOVE_KAFKA_GROUP_PROTOCOL"] = "consumer"
        site.environment["LOCKGROOVE_KAFKA_GROUP_REMOTE_ASSIGNOR"] = assignor
        armed, fault = tmp_path / "armed", (stage, "frozen-before", 2)
        zombie = site.worker("one", *SMALL_BATCHES, fault=fault, FAULT_ARMED=str(armed)).ready()
        load = Load(site)
        heir = site.worker("two", *SMALL_BATCHES)
        # One of the two has no partition of the watch's, and must be ready all the same.
        eventually(lambda: load.send(1) or "] ready" in heir.log)
        eventually(lambda: load.send(2) or "verdicts_total{" in heir.get("/metrics").text)
        assert protocol(site, site.names.of(stage)) == ConsumerGroupType.CONSUMER

        # It freezes with a batch in hand and no transaction open, so only its group can fence it.
        armed.touch()
        eventually(lambda: load.send(20) or "struck" in zombie.log)
        load.send(200)
        site.verdicts(LINEAGES * (1 + load.children))
        seen = len(zombie.log)
        zombie.popen.send_signal(signal.SIGCONT)
        eventually(lambda: f"stage={stage}" in zombie.log[seen:], "the zombie's abort")
        assert "aborting a transaction" in zombie.log[seen:]
        load.send(50)
        # If another of its stages froze inside a transaction, it exits, so it cannot be relied on.
        zombie.popen.terminate()
        zombie.ended()
        load.send(50)
        load.audit()
        assert page_arrives(site)
