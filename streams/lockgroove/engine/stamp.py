"""The stamp stage: raw records in, journal records out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice, starmap
from math import inf
from operator import attrgetter
from typing import NamedTuple

from lockgroove.core.correlation.joins import partition_for
from lockgroove.core.model.enums import Reason
from lockgroove.core.model.errors import UnreadableError
from lockgroove.core.model.journal import Barrier, Entry
from lockgroove.core.model.tokens import Keyring
from lockgroove.core.ordering.numbering import SCATTERED, Numbering
from lockgroove.wire.avro import FormatError
from lockgroove.wire.controls import ControlLog
from lockgroove.wire.destinations import Destinations
from lockgroove.wire.entries import encode_entry, encode_join
from lockgroove.wire.envelopes import producer_headers
from lockgroove.wire.faults import NOT_THE_RECORDS_FAULT
from lockgroove.wire.framing import framed
from lockgroove.wire.grants import Original, range_request, refuse_request, stamp_request
from lockgroove.wire.origins import Origin, split_origin, with_origin
from lockgroove.wire.producer_schemas import for_version
from lockgroove.wire.reading import MESSAGE_LIMIT
from lockgroove.wire.records import ELEMENT_HEADER, Output, Partition, RawRecord, Record
from lockgroove.wire.registry_payloads import RegistryDownError, Schemas
from lockgroove.wire.shared_topics import SharedTopic
from lockgroove.wire.stamp import Stamped, Stamper

_NO_WIRING = "no `when` of the wirings on its topic holds for it"
_TOPIC = attrgetter("topic")
_TOGETHER, _MOST_BYTES_TOGETHER = 64, 256 << 10  # A parsed payload can be tens of times its size.
MOST_UNPACKED = 32 << 20
"""How much one transaction may decode and split before the rest is left for the next."""

_Origins = dict[tuple[str, int, int], Origin]
"""Of a backfill's copies, by their own topic, partition and offset."""


class StampedBatch(NamedTuple):
    outputs: list[Output]
    stalled: dict[Partition, int]
    """Partitions that wait for the Schema Registry, and the offset to read again from."""
    unwired: set[Partition]
    """Partitions of a wiring that the policy no longer has. Nothing of them was stamped."""
    saw_bad_token: bool
    numberings: dict[Partition, Numbering]
    """Those that have changed. Put them in the stage's own once the outputs are committed."""
    deferred: dict[Partition, int]
    """Partitions that did not fit in this transaction, and the offset to read again from."""


class StampStage:
    def __init__(
        self,
        controls: ControlLog,
        keyring: Keyring,
        message_limit: int = MESSAGE_LIMIT,
        registry: Callable[[str], Schemas] | None = None,
        destinations: Destinations | None = None,
    ) -> None:
        """`registry` gives the producers' schemas at a policy's `schema_registry`."""
        self._controls = controls
        self._keyring = keyring
        self._message_limit = message_limit
        self._registry = registry
        self._destinations = destinations
        self.numberings: dict[Partition, Numbering] = {}
        self._journal = controls.names.journal
        self._adopt_policy()

    def follow_policy(self) -> bool:
        """Returns whether there was a new one."""
        is_new = self._controls.latest.number != self._policy_number
        if is_new:
            self._adopt_policy()
        return is_new

    def process(self, records: Iterable[RawRecord], most_unpacked: float = inf) -> StampedBatch:
        batch = StampedBatch([], {}, set(), False, {}, {})
        self.stamper.meter.bytes, saw_bad_token = 0, False
        # Requests go first, so that a cancellation holds for the rest of its batch.
        grants = self._controls.names.grants
        in_order = sorted(records, key=lambda raw: raw.topic != grants)
        for topic, run in groupby(in_order, _TOPIC):
            while raws := list(islice(run, _TOGETHER)):
                origins: _Origins = {}
                if topic in self._plain and _bytes_in(raws) <= _MOST_BYTES_TOGETHER:
                    stamps = self.stamper.stamp_together(raws, self.inputs[topic])
                    stamped = list(zip(raws, stamps, strict=True))
                else:
                    stamped = self._stamp_in_turn(raws, batch, origins, most_unpacked)
                self._route_all(stamped, batch, origins)
                saw_bad_token |= Reason.BAD_TOKEN in [one.stamp.token_fault for _, one in stamped]
        outputs = framed(batch.outputs, self._schema_ids)
        return batch._replace(outputs=outputs, saw_bad_token=saw_bad_token)

    def route(self, stamped: Stamped) -> Output:
        """To the journal, or to the join if the event's cause is still to be found."""
        partition, stamp, record, arrival = stamped
        output = self._journal_record(partition, stamp, record)
        if arrival is None:
            return output
        partition = partition_for(arrival.wiring, self._policy.topology.partitions)
        value = encode_join(arrival, output.value or b"", self._policy.version)
        return Output(self._controls.names.joins, value, output.key, partition, output.headers)

    def _stamp_in_turn(
        self,
        raws: Sequence[RawRecord],
        batch: StampedBatch,
        origins: _Origins,
        most_unpacked: float,
    ) -> list[tuple[RawRecord, Stamped]]:
        stamper, stamped = self.stamper, list[tuple[RawRecord, Stamped]]()
        for raw in raws:
            if raw[:2] in batch.stalled:
                continue
            if raw.topic in self._unpacking and stamper.meter.bytes > most_unpacked:
                batch.deferred.setdefault(raw[:2], raw.offset)
                continue
            try:
                if raw.topic in self._backfills:
                    raw = _as_first_sent(raw, origins)
                if raw.topic in self._shared:
                    stamped += self._stamp_shared(raw)
                elif raw.topic in self.inputs:
                    stamped += stamper.stamp_each(raw, self.inputs[raw.topic])
                elif raw.topic == self._controls.names.grants:
                    batch.outputs.extend(self._request_records(raw))
                else:
                    batch.unwired.add(raw[:2])
            except RegistryDownError:
                batch.stalled[raw[:2]] = raw.offset
        return stamped

    def _route_all(
        self, stamped: list[tuple[RawRecord, Stamped]], batch: StampedBatch, origins: _Origins
    ) -> None:
        outputs = batch.outputs
        for raw, one in stamped:
            output, wiring = self._route_or_salvage(raw, one), one.stamp.wiring
            if wiring in self._with_origins:
                origin = origins.get(raw[:3]) or Origin(raw.partition, raw.timestamp)
                outputs += self._with_origin(output, origin, raw, wiring, batch.numberings)
            else:
                outputs.append(output)

    def _stamp_shared(self, raw: RawRecord) -> list[tuple[RawRecord, Stamped]]:
        if wiring := self._shared[raw.topic].wiring_of(raw):
            return self.stamper.stamp_each(raw, wiring)
        # It is put down to the topic's first wiring, so that somebody is told.
        stamped = self.stamper.stamp(raw, self.inputs[raw.topic])
        return [(raw, stamped.with_fault(UnreadableError(Reason.UNKNOWN_WIRING, _NO_WIRING)))]

    def _with_origin(
        self,
        output: Output,
        origin: Origin,
        raw: RawRecord,
        wiring: str,
        changed: dict[Partition, Numbering],
    ) -> Iterator[Output]:
        if self._policy.wiring(wiring).keeps_order:
            at, stream = raw[:2], f"{raw.topic}/{raw.partition}"
            home = output.partition if output.topic == self._journal else SCATTERED
            numbering = changed.get(at) or self.numberings.get(at, Numbering())
            if numbering.ends_line(home):
                barrier = self._journal_record(numbering.home, Barrier(), None)
                serial, numbering = numbering.take(stream, numbering.home)
                yield barrier._replace(headers=with_origin(Origin(0, None, serial), None))
            serial, changed[at] = numbering.take(stream, home)
            origin = Origin(origin.partition, origin.timestamp, serial)
        yield Output(*output[:4], with_origin(origin, output.headers))

    def _route_or_salvage(self, raw: RawRecord, stamped: Stamped) -> Output:
        try:
            return self.route(stamped)
        except NOT_THE_RECORDS_FAULT:
            raise
        except Exception as error:
            wiring, is_element = stamped.stamp.wiring, bool(stamped.record.header(ELEMENT_HEADER))
            return self.route(self.stamper.salvage(raw, wiring, error, is_unpacked=is_element))

    def _request_records(self, raw: RawRecord) -> list[Output]:
        try:
            if entry := range_request(raw, self._policy.version):
                partitions = range(self._policy.topology.partitions)
                return [self._journal_record(one, entry, None) for one in partitions]
            output = self._journal_record(*stamp_request(self.stamper, raw))
            if first := Original.in_request(raw).origin:
                origin = Origin(max(first.partition, 0), first.timestamp)
                output = output._replace(headers=with_origin(origin, output.headers))
            return [output]
        except NOT_THE_RECORDS_FAULT:
            raise
        except Exception as error:
            return list(starmap(self._journal_record, refuse_request(self.stamper, raw, error)))

    def _journal_record(self, partition: int, entry: Entry, record: Record | None) -> Output:
        """The key and headers are those of the verdict, so that the judge need not decode."""
        key, headers = (record.key, producer_headers(record)) if record else (None, None)
        value = encode_entry(entry, record, self._policy.version)
        return Output(self._journal, value, key, partition, headers)

    def _adopt_policy(self) -> None:
        latest, policy = self._controls.latest, self._controls.policy
        self._policy, self._policy_number = policy, latest.number
        self._schema_ids = latest.schema_ids
        url = policy.topology.schema_registry
        schemas = self._registry(url) if url and self._registry else None
        schemas = schemas and for_version(schemas, policy.version)
        self.stamper = Stamper(
            policy, latest.number, self._keyring, self._message_limit, schemas, self._destinations
        )
        topology = policy.topology
        self.inputs = topology.inputs()
        """Each raw topic, and its wiring."""
        self._backfills = self.inputs.keys() & set(map(topology.backfill_topic, topology.wirings))
        self._shared = {
            topic: SharedTopic(topology, names, schemas, self.stamper.meter)
            for topic, names in topology.writers().items()
            if names[0] in policy.claimed
        }
        self._unpacking = {
            topic
            for topic, names in topology.writers().items()
            if any(policy.wiring(name).decode or policy.wiring(name).split for name in names)
        }
        special = self._backfills | self._shared.keys() | self._unpacking
        self._plain = set() if schemas else self.inputs.keys() - special
        """The topics whose records each give one stamp, and never wait."""
        self._with_origins = {
            name
            for name, wiring in topology.wirings.items()
            if wiring.deliver_to or wiring.ordered or topology.delivered_format == "passthrough"
        }


def _bytes_in(raws: Sequence[RawRecord]) -> int:
    return sum([len(raw.value or b"") for raw in raws])


def _as_first_sent(raw: RawRecord, origins: _Origins) -> RawRecord:
    """A backfill's copy, less the header that says where and when the original was written."""
    with suppress(FormatError):
        origin, headers = split_origin(raw.headers or [])
        if origin:
            origins[raw[:3]] = Origin(max(origin.partition, 0), origin.timestamp)
            return raw._replace(headers=headers)
    return raw
