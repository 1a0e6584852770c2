"""Topics that are odd, missing or only partly described."""

import pytest

from lockgroove import LockgrooveError
from lockgroove.core.policy.topology import Topics
from lockgroove.kafka import topics
from lockgroove.kafka.topics import TopicPlan, alter_topics, create_topics, topic_settings
from tests.support.memory import topology_text
from tests.support.pages import PAGES, page_arrives
from tests.support.topics import create_topic, delete_topic

# A program whose broker shows no topic setting at all.
OMITTING = """
from lockgroove.cli import main
from lockgroove.kafka import topics
topics._shown = lambda entries: {}
main()
"""


def errors(site, status):
    findings = site.json("doctor", status=status)[0]["findings"]
    return [one["message"] for one in findings if one["level"] == "error"]


def test_one_input_topics_trouble_does_not_stop_a_worker_from_starting(deploy):
    site = deploy(topology_text(PAGES, a='topic = "$NAME-old"'))
    adopted, odd = map(site.topology.raw_topic, "ab")
    first = site.worker()
    assert first.ended() == 1, "a new deployment needs its adopted topics"
    create_topic(site, adopted)
    site.worker().ready().stop()

    delete_topic(site, site.names.inputs)
    assert errors(site, 1) == ["no worker is running"]

    delete_topic(site, adopted)
    alter_topics(site.cluster, "cleanup.policy", {odd: "compact"})
    worker = site.worker().ready()
    assert page_arrives(site)
    assert site.names.inputs in site.cluster.partition_counts()
    problems = (f"Kafka has no topic {adopted}", f"{odd} has cleanup.policy=compact")
    said = "\n".join(errors(site, 1))
    for problem in problems:
        assert problem in worker.log
        assert said.count(problem) == 1
    assert problems[0] in site.cli("apply", status=1).stderr
    create_topic(site, adopted)
    assert problems[1] in site.cli("apply", status=1).stderr

    alter_topics(site.cluster, "cleanup.policy", {adopted: "compact"})
    assert f"{adopted} is compacted" in site.cli("doctor", status=1).stdout


def test_a_broker_may_refuse_tuning_and_omit_settings(deploy, monkeypatch):
    site = deploy(topology_text(PAGES + '[budget]\nrate = { events = 100, per = "1s" }'))
    # Kafka refuses this value with the error that it gives for a setting that it does not know.
    refused = [
        one._replace(config=one.config | {"segment.bytes": "1"})
        for one in topics.plan(site.topology)
    ]
    create_topics(site.cluster, refused, Topics())
    changelog = site.names.changelog("judge")
    settings = topic_settings(site.cluster, [changelog])[changelog]
    assert (settings["cleanup.policy"], settings["max.message.bytes"]) == ("compact", "4194304")

    worker = ("worker", "--data-dir", site.folder / "disk", "--http", "0")
    site.python("-c", OMITTING, *worker).ready()
    assert page_arrives(site)
    doctor = site.python("-c", OMITTING, "doctor")
    assert doctor.ended() == 0, doctor.log

    needed = TopicPlan(site.names.of("x"), 1, {"cleanup.policy": "neither", "segment.ms": "9"})
    with pytest.raises(LockgrooveError, match=r"cannot create .*cleanup\.policy"):
        create_topics(site.cluster, [needed], Topics())
