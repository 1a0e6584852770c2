"""What a peer is told, as JSON in its one argument."""

import sys
from typing import Any

from msgspec import Struct, json

from lockgroove.core.model.names import Names
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.documents import compile_policy


class Job(Struct, frozen=True):
    bootstrap: str
    document: str
    """The topology."""
    batch_size: int
    consumer: dict[str, Any]
    producer: dict[str, Any]
    """The worker's own librdkafka settings, so that tuning it tunes the peers too."""

    @property
    def policy(self) -> Policy:
        return compile_policy(self.document)

    @property
    def names(self) -> Names:
        return Names(self.policy.topology.name)


def read_job() -> Job:
    return json.decode(sys.argv[1], type=Job)
