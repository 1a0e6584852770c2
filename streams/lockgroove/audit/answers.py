"""The permits and halts on record, for a replay to tick off against those that it makes."""

from collections import Counter
from collections.abc import Iterator

from xxhash import xxh3_128_digest

from lockgroove.audit.recording import ANSWERS, Place, Recording, Snapshot
from lockgroove.core.model.verdict import Halt, Permit
from lockgroove.wire.avro import FormatError

Answer = Permit | Halt


def topic_of(answer: Answer) -> str:
    return "permits" if isinstance(answer, Permit) else "halts"


def describe(answer: Answer) -> str:
    if isinstance(answer, Permit):
        return f"the answer `{answer.decision}` to a reservation by {answer.wiring}"
    return f"the halt `{answer.kind}` for {answer.reason}"


class RecordedAnswers:
    def __init__(self, recording: Recording, snapshot: Snapshot) -> None:
        self._recording, self._snapshot = recording, snapshot
        self._unmatched = Counter(xxh3_128_digest(value) for _, value in self._read())

    def tick_off(self, answer: Answer) -> bool:
        """Returns whether it is on record."""
        return self._take(ANSWERS[topic_of(answer)].encode(answer))

    def left_over(self) -> Iterator[tuple[Place, Answer | None]]:
        """None stands for a record that cannot be read."""
        for place, value in self._read() if self._unmatched.total() else ():
            if self._take(value):
                try:
                    yield place, ANSWERS[place.topic].decode(value)
                except FormatError:
                    yield place, None

    def _take(self, value: bytes) -> bool:
        digest = xxh3_128_digest(value)
        is_there = self._unmatched[digest] > 0
        if is_there:
            self._unmatched[digest] -= 1
        return is_there

    def _read(self) -> Iterator[tuple[Place, bytes]]:
        for topic in ANSWERS:
            for stored in self._recording.read(topic, self._snapshot.extent(topic)):
                yield stored.place, stored.value
