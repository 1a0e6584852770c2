import random

from confluent_kafka import Message

from lockgroove.kafka.prefetched import SHORT, Prefetched

FLOODED, QUIET = ("raw.a", 0), ("raw.b", 0)


def fetch(prefetched, at, offsets, size=1):
    for offset in offsets:
        message = Message(topic=at[0], partition=at[1], offset=offset, value=b"x" * size)
        prefetched.add(at, [message])


def test_a_quiet_partition_is_served_first_and_the_flood_gets_the_rest_of_the_batch():
    prefetched = Prefetched()
    fetch(prefetched, FLOODED, range(5000))
    fetch(prefetched, QUIET, range(3))
    assert prefetched.take(100, 1 << 20).positions == {QUIET: 3, FLOODED: 97}


def test_a_flood_is_held_back_whole_while_the_judge_is_behind():
    prefetched = Prefetched()
    fetch(prefetched, FLOODED, range(SHORT + 1))
    assert not prefetched.has_ready(short_only=True)
    fetch(prefetched, QUIET, range(SHORT))
    assert prefetched.take(1000, 1 << 20, short_only=True).positions == {QUIET: SHORT}


def test_large_records_fill_a_batch_and_the_queues_by_their_bytes():
    prefetched = Prefetched()
    fetch(prefetched, FLOODED, range(24), size=1 << 20)
    assert prefetched.is_full
    assert len(prefetched.take(1000, 8 << 20).messages) == 8
    assert not prefetched.is_full


def test_every_record_is_taken_once_in_order_and_no_position_passes_one_that_waits():
    dice, prefetched = random.Random(1), Prefetched()
    fetched = {("raw", number): 0 for number in range(5)}
    taken = {at: [] for at in fetched}
    for step in range(400):
        at, count = dice.choice(list(fetched)), dice.choice([1, 2, 300])
        if step < 100:
            fetch(prefetched, at, range(fetched[at], fetched[at] + count), dice.choice([1, 900]))
            fetched[at] += count
        batch = prefetched.take(dice.randint(1, 200), 50_000, short_only=step % 3 == 0)
        for message in batch.messages:
            taken[message.topic(), message.partition()].append(message.offset())
        assert batch.positions == {at: len(taken[at]) for at in batch.positions}
    assert taken == {at: list(range(count)) for at, count in fetched.items()}
