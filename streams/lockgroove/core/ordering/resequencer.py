"""Releases the records of each stream by number. Its table holds no payload. Format version 1:

s stream           Stream
w stream number    a Parcel that is waiting
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct, msgpack

from lockgroove.core.model.store import Store, after_prefix, u64
from lockgroove.core.ordering.numbering import Serial
from lockgroove.core.policy.versions import require_readable

_MOST_STREAMS = 1 << 20


class Parcel(Struct, frozen=True, array_like=True, gc=False):
    """A record of the outbox."""

    offset: int
    size: int
    topic: str | None
    """None where there is nothing to deliver, as for a refusal."""


class Stream(Struct, array_like=True):
    next: int = 0
    waiting: int = 0
    since: int = 0
    """When it last moved, or began to wait."""
    version: int = 1


class StreamHead(NamedTuple):
    """The front of a stream that has parcels waiting."""

    stream: str
    parcel: Parcel | None
    """None if the next one has not come."""
    waiting: int
    since: int


class Resequencer:
    """For one batch. Only the parcels that are still waiting at `save` reach the store."""

    def __init__(self, store: Store, now: int) -> None:
        self._store, self._now = store, now
        self._streams: dict[str, Stream] = {}
        self._fresh: dict[str, dict[int, Parcel]] = defaultdict(dict)

    def add(self, serial: Serial, parcel: Parcel) -> bool:
        """Returns False if its number has been passed over, so that it has nothing to wait for."""
        stream = self._stream(serial.stream)
        if serial.in_line:
            stream.next = max(stream.next, serial.number)
        if serial.number < stream.next:
            return False
        self._hold(serial.stream, serial.number, parcel)
        return True

    def append(self, name: str, parcel: Parcel) -> None:
        """For a stream that is in order as it comes."""
        stream = self._stream(name)
        self._hold(name, stream.next + stream.waiting, parcel)

    def release(self, name: str, may_go: Callable[[Parcel], bool]) -> Iterator[Parcel]:
        stream, fresh = self._stream(name), self._fresh[name]
        while stream.waiting:
            parcel = fresh.get(stream.next) or self._stored(name, stream.next)
            if parcel is None or not may_go(parcel):
                return
            if fresh.pop(stream.next, None) is None:
                self._store.delete(_parcel_key(name, stream.next))
            stream.next, stream.waiting = stream.next + 1, stream.waiting - 1
            stream.since = self._now
            yield parcel

    def skip_gap(self, name: str) -> None:
        """Stop waiting for the records before the first that has been saved."""
        prefix = _parcel_key(name, 0)[:-8]
        for key in self._store.keys(prefix, after_prefix(prefix), 1):
            self._stream(name).next = min([int.from_bytes(key[-8:]), *self._fresh[name]])

    def save(self) -> None:
        for name, stream in self._streams.items():
            self._store.put(b"s" + name.encode(), msgpack.encode(stream))
            for number, parcel in self._fresh[name].items():
                self._store.put(_parcel_key(name, number), msgpack.encode(parcel))

    def heads(self) -> Iterator[StreamHead]:
        """As of the last save."""
        for key in self._store.keys(b"s", b"t", _MOST_STREAMS):
            name = key[1:].decode()
            if (stream := self._read(name)).waiting:
                yield StreamHead(
                    name, self._stored(name, stream.next), stream.waiting, stream.since
                )

    def _hold(self, name: str, number: int, parcel: Parcel) -> None:
        stream = self._streams[name]
        if not stream.waiting:
            stream.since = self._now
        stream.waiting += 1
        self._fresh[name][number] = parcel

    def _stream(self, name: str) -> Stream:
        if name not in self._streams:
            self._streams[name] = self._read(name)
        return self._streams[name]

    def _read(self, name: str) -> Stream:
        stored = self._store.get(b"s" + name.encode())
        stream = msgpack.decode(stored, type=Stream) if stored else Stream()
        require_readable(stream.version)
        return stream

    def _stored(self, name: str, number: int) -> Parcel | None:
        stored = self._store.get(_parcel_key(name, number))
        return _decode_parcel(stored) if stored else None


_decode_parcel = msgpack.Decoder(Parcel).decode


def _parcel_key(stream: str, number: int) -> bytes:
    return b"w%b\x00%b" % (stream.encode(), u64(number))
