"""`doctor` finds the groups that still read an adopted topic."""

import re
from concurrent.futures import Future
from contextlib import closing

import pytest
from confluent_kafka import Consumer, KafkaError
from confluent_kafka.admin import ListConsumerGroupsResult

from lockgroove.kafka.groups import members_of
from lockgroove.operations.bypasses import survey_groups
from lockgroove.operations.doctor import WARNING, examine
from tests.support.groups import commit
from tests.support.guarded import GUARDED, topics_of
from tests.support.programs import eventually
from tests.support.topics import create_topic


@pytest.fixture
def site(deploy):
    site = deploy(GUARDED)
    create_topic(site, topics_of(site)[0])
    site.worker().ready()
    site.send_all("sync", [(b"k", b"1", [])])
    return site


def consume(consumer, topic):
    consumer.subscribe([topic])
    consumer.commit(eventually(lambda: consumer.poll(0.1)), asynchronous=False)


def warned_of(site):
    return re.findall(rf"the group {site.names.prefix}-(\S+) ", site.cli("doctor").stdout)


def test_a_group_is_named_unless_it_has_surely_moved(site):
    source, topic = topics_of(site)
    stays, moves = (site.cluster.consumer(f"{site.names.prefix}-{n}") for n in ("stays", "moves"))
    consume(stays, source)
    consume(moves, source)
    moves.close()
    assert warned_of(site) == ["moves", "stays"]
    moves = site.cluster.consumer(f"{site.names.prefix}-moves")
    consume(moves, topic)
    assert warned_of(site) == ["stays"]
    for consumer in (stays, moves):
        consumer.close()
    # Kafka does not say which of a stopped group's offsets is the later, so it may have moved back.
    said = site.cli("doctor").stdout
    assert f"-moves is assigned nothing now, and has offsets on {source} as well as on" in said
    assert f"-stays is assigned nothing now, but last read {source}" in said


def test_a_group_that_the_client_cannot_name_is_reported_and_not_mistaken_for_another(site):
    groups = [" ", f" {site.names.prefix}-padded"]
    commit(site.cluster, groups, topics_of(site)[0])
    assert "starts with white space" in site.cli("doctor").stdout
    assert set(groups) <= set().union(
        *survey_groups(site.cluster, site.topology).unchecked.values()
    )
    for deleted in site.cluster.admin.delete_consumer_groups(groups).values():
        deleted.result()


def test_every_stopped_group_is_checked_however_many_there_are(site):
    names = [f"{n:03}" for n in range(250)]
    groups = [f"{site.names.prefix}-{name}" for name in names]
    commit(site.cluster, groups, topics_of(site)[0])
    assert warned_of(site) == names
    for deleted in site.cluster.admin.delete_consumer_groups(groups).values():
        deleted.result()


def test_a_group_is_named_while_its_standby_has_yet_to_take_over(site):
    source, group = topics_of(site)[0], f"{site.names.prefix}-failing-over"
    settings = {"bootstrap.servers": site.cluster.bootstrap, "group.id": group}
    commit(site.cluster, [group], source)

    def partitions_held():
        return [one.partitions for one in members_of(site.cluster, [group])[group]]

    # The range assignor gives the one partition to the member whose id sorts first.
    with closing(Consumer(settings | {"client.id": "standby"})) as standby:
        with closing(Consumer(settings | {"client.id": "active"})) as active:
            joined = []
            active.subscribe([source])
            eventually(lambda: active.poll(0.05) or active.assignment())
            standby.subscribe([source], on_assign=lambda *_: joined.append(True))
            eventually(lambda: [one.poll(0.05) for one in (active, standby)] and joined)
        # The standby no longer polls, so the rebalance cannot end.
        eventually(lambda: partitions_held() == [0])
        assert warned_of(site) == ["failing-over"]
        assert partitions_held() == [0]


def test_a_broker_that_lists_no_groups_is_no_all_clear(site, monkeypatch):
    listing = Future()
    listing.set_result(ListConsumerGroupsResult([], [KafkaError(KafkaError._TIMED_OUT, "slow")]))
    monkeypatch.setattr(site.cluster.admin, "list_consumer_groups", lambda **_: listing)
    (found,) = (one for one in examine(site.cluster, site.topology) if one.check == "consumers")
    assert found.level == WARNING
    assert found.message == "a broker did not list its groups, and they may bypass the guard (slow)"
