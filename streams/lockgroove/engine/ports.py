"""What a stage is given in place of Kafka and RocksDB."""

from collections.abc import Callable, Iterable

from lockgroove.core.model.store import Store
from lockgroove.wire.records import Partition, RawRecord

Stores = Callable[[int], Store]
"""The store of each partition of a stage's input."""

RecordAddress = tuple[Partition, int]
"""A partition, and an offset in it."""

Fetch = Callable[[Iterable[RecordAddress]], Iterable[RawRecord]]
"""Reads earlier records again, in order, less those that have been deleted."""
