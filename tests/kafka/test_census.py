"""Counting records on a partition that is strewn with markers and aborted records."""

from collections import Counter

import pytest

from lockgroove.kafka import census
from lockgroove.kafka.census import Census
from lockgroove.kafka.reader import Reader
from tests.support.site import NO_GUARD
from tests.support.topics import create_topic


def test_a_count_is_exact_or_says_that_it_is_not_and_reads_little(deploy, monkeypatch):
    site = deploy(NO_GUARD)
    topic = site.names.of("counted")
    create_topic(site, topic, 3)
    producer, truth = site.cluster.producer(topic), Counter()
    for number in range(30):
        kinds = [b"early" if number < 10 else b"late"] * 3 + [b"steady"]
        records = kinds * (2 if number % 5 == 0 else 100)
        producer.begin_transaction()
        for place, kind in enumerate(records):
            producer.produce(topic, kind, partition=int(place < 8))
        producer.flush(30)
        if number % 5:
            producer.commit_transaction()
            truth.update(records)
        else:
            producer.abort_transaction()
    ends = site.cluster.end_offsets(site.cluster.partitions(topic))
    spans = {at: range(end) for at, end in ends.items()}
    read = []

    def kind_of(message):
        read.append(message)
        return message.value()

    with Reader(site.cluster, site.names.readers, seeks=True) as reader:
        whole = Census(reader, kind_of)
        assert whole.count(spans) == (truth, True)
        assert len(read) == truth.total() < sum(ends.values())

        # When the start moves on, only the piece that it has passed into is read again.
        read.clear()
        later = whole.count(spans | {(topic, 0): range(700, ends[topic, 0])})
        assert (sum(later.counts.values()), later.is_exact) == (truth.total() - 699, True)
        assert len(read) < 500

        monkeypatch.setattr(census, "MOST_OFFSETS", 1000)
        read.clear()
        sampled = Census(reader, kind_of)
        guess = sampled.count(spans)
        assert (guess.counts, guess.is_exact) == (pytest.approx(truth, rel=0.15), False)
        assert len(read) <= 1000
        read.clear()
        assert (sampled.count(spans), read) == (guess, [])
        assert sampled.count(spans, exact=True) == (truth, True)

        # Large records use up the bytes first.
        monkeypatch.setattr(census, "MOST_OFFSETS", 20_000)
        monkeypatch.setattr(census, "_BYTES_IN_A_ROUND", 400)
        read.clear()
        guess = Census(reader, kind_of).count(spans)
        assert not guess.is_exact
        assert len(read) < 3000
        assert guess.counts == pytest.approx(truth, rel=0.25)
