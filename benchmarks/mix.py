"""The traffic: roots, spirals and loops with 1 KB JSON payloads, and the verdict each is due."""

import json
import random
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lockgroove.wire.records import TOKEN_HEADER, Headers, Output

_ITEMS = [
    {"sku": f"sku-@-{n}", "quantity": n, "price": n + 0.25, "note": "leave at the door"}
    for n in range(12)
]
# Filling in a template is several times cheaper than encoding, which tells at a million events.
_ITEMS_TEMPLATE = json.dumps(_ITEMS, separators=(",", ":")).encode()
_PAYLOAD = b'{"order":%d,"lap":%d,"items":%b,"updated_at":%.6f}'
_HEADERS: Headers = [
    ("ce_specversion", b"1.0"),
    ("ce_source", b"bench"),
    ("ce_type", b"order.updated"),
    ("content-type", b"application/json"),
]


class Event(NamedTuple):
    id: bytes
    lineage: int
    lap: int
    token: bytes | None

    @property
    def loops(self) -> bool:
        """Whether it repeats its lineage's root, which is the only event of lap 0."""
        return self.token is not None and self.lap == 0

    def output(self, deployment: str) -> Output:
        key = b"%d" % self.lineage
        headers = [*_HEADERS, ("ce_id", self.id), ("ce_subject", b"order/" + key)]
        if self.token:
            headers.append((TOKEN_HEADER, self.token))
        topic = f"{deployment}.raw.{'step' if self.token else 'start'}"
        return Output(topic, payload(self.lineage, self.lap), key, headers=headers)


def event(lineage: int, lap: int, token: bytes | None) -> Event:
    return Event(b"%016x" % random.getrandbits(64), lineage, lap, token)


def payload(lineage: int, lap: int) -> bytes:
    return _PAYLOAD % (lineage, lap, _ITEMS_TEMPLATE.replace(b"@", b"%d" % lineage), time.time())


def roots(lineages: Iterable[int]) -> list[Event]:
    return [event(lineage, 0, None) for lineage in lineages]


def children(tokens: Mapping[int, bytes], lap: int) -> list[Event]:
    """Every lineage spirals on, and one in ten also loops."""
    events = []
    for number, (lineage, token) in enumerate(tokens.items()):
        events.append(event(lineage, lap, token))
        if number % 10 == 0:
            events.append(event(lineage, 0, token))
    return events
