"""The state of a raw partition, and what can keep it from being read."""

from enum import StrEnum

from msgspec import Struct

WHOLE_TOPIC = -1


class Trouble(StrEnum):
    """Each value is also the reason of an alarm."""

    RECORDS_LOST = "records-lost"
    UNREADABLE_BATCH = "unreadable-batch"
    OPEN_TRANSACTION = "open-transaction"
    ACCESS_DENIED = "access-denied"
    TOPIC_MISSING = "topic-missing"
    TOPIC_RECREATED = "topic-recreated"
    """The only one that pauses nothing: the new topic is read from its start."""

    @property
    def is_a_loss(self) -> bool:
        """Whether reading can go on only by giving up records, which a person must accept."""
        return self in (Trouble.RECORDS_LOST, Trouble.UNREADABLE_BATCH)


PAUSES = frozenset(str(one) for one in Trouble if one is not Trouble.TOPIC_RECREATED)


class InputRecord(Struct, frozen=True, kw_only=True):
    topic: str
    partition: int
    topic_id: str
    offset: int
    time: int
    trouble: Trouble | None = None
    detail: str = ""
    resume_at: int | None = None
    accepted_by: str | None = None
    why: str = ""

    @property
    def at(self) -> tuple[str, int]:
        return self.topic, self.partition

    @property
    def place(self) -> str:
        return self.topic + (
            "" if self.partition == WHOLE_TOPIC else f" partition {self.partition}"
        )
