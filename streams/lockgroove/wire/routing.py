"""From what the judge said to the records that say it, and back."""

from base64 import b64decode, b64encode
from collections.abc import Mapping

from msgspec.structs import replace

from lockgroove.core.correlation.joins import partition_for
from lockgroove.core.judge.state import State
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.names import Names
from lockgroove.core.model.phases import Phase
from lockgroove.core.model.verdict import Outcome, Verdict
from lockgroove.wire.avro import FormatError
from lockgroove.wire.entries import encode_join
from lockgroove.wire.envelopes import (
    ATTRIBUTE_HEADERS,
    Judged,
    decode_verdict,
    encode_notice,
    encode_record,
    encode_verdict,
    lineage_headers,
)
from lockgroove.wire.framing import framed
from lockgroove.wire.records import ANY_PARTITION, Headers, Output

VERDICT_HEADER = "lockgroove-verdict"
"""On a passthrough record: the Avro verdict, less the value. In Base64, as some consumers read
every header as UTF-8."""


class Router:
    def __init__(self, names: Names, partition_counts: Mapping[str, int]) -> None:
        self._names = names
        topics = {ruling: names.of(ruling) for ruling in Ruling}
        self._topics = {ruling: (one, partition_counts[one]) for ruling, one in topics.items()}

    def route(
        self,
        outcome: Outcome,
        token: str | None,
        state: State,
        key: bytes | None,
        headers: Headers,
        record: bytes,
    ) -> list[Output]:
        """`key`, `headers` and `record` are the journal's, and the record is still encoded."""
        names, topology, outputs = self._names, state.policy.topology, []
        for notice in outcome.notices:
            own = token if notice.phase is Phase.ADMITTED else None
            value = encode_notice(notice, own, record if notice.approval else b"")
            outputs.append(Output(names.recovery, value, notice.grant.encode(), 0))
        for expectation in outcome.expectations:
            partition = partition_for(expectation.expect.wiring, topology.partitions)
            value = encode_join(expectation, version=state.policy.version)
            outputs.append(Output(names.joins, value, None, partition))
        if verdict := outcome.verdict:
            topic, partitions = self._topics[verdict.verdict]
            # With no key to go by, a lineage's events still stay in order.
            partition = state.partition % partitions if key is None else ANY_PARTITION
            carried: bytes | None = encode_verdict(verdict, token, record)
            if topology.delivered_format == "passthrough" and verdict.verdict is Ruling.DELIVERED:
                carried, headers = _passed_through(verdict, carried, headers)
            headers = headers + lineage_headers(verdict, token)
            outputs.append(Output(topic, carried, key, partition, headers))
        return framed(outputs, state.schema_ids)


def read_verdict(value: bytes | None, headers: Headers) -> Judged:
    """A record of a verdict topic, in either format."""
    envelope = next((one for name, one in headers if name == VERDICT_HEADER), None)
    if envelope is None:
        return decode_verdict(value)
    try:
        verdict, token, record = decode_verdict(b64decode(envelope))
    except ValueError:
        raise FormatError(f"the header {VERDICT_HEADER} is damaged") from None
    return Judged(verdict, token, replace(record, value=value))


def _passed_through(
    verdict: Verdict, encoded: bytes | None, headers: Headers
) -> tuple[bytes | None, Headers]:
    _, token, record = decode_verdict(encoded)
    # With a `ce_type`, a reader would take a structured event's envelope for its data.
    added = () if record.structured else ATTRIBUTE_HEADERS
    attributes = [(name, value) for name, value in headers if name in added]
    theirs = [
        (one.name, one.value)
        for one in record.headers
        if not one.name.startswith(("ce_lineage", VERDICT_HEADER)) and one.name not in added
    ]
    envelope = encode_verdict(verdict, token, encode_record(replace(record, value=None)))
    return record.value, [*theirs, *attributes, (VERDICT_HEADER, b64encode(envelope))]
