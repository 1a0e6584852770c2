"""From what the judge said to the records that say it, and back."""

from collections.abc import Mapping

from msgspec.structs import astuple

from lockgroove.core.correlation.joins import partition_for
from lockgroove.core.judge.state import State
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.names import Names
from lockgroove.core.model.phases import Phase
from lockgroove.core.model.releases import Released
from lockgroove.core.model.verdict import Outcome
from lockgroove.wire.destinations import Destinations
from lockgroove.wire.embedded_tokens import has_baggage_token, with_baggage_token
from lockgroove.wire.entries import encode_join
from lockgroove.wire.envelopes import (
    HALT_RECORDS,
    PERMITS,
    RELEASES,
    Judged,
    decode_verdict,
    encode_notice,
    encode_verdict,
    lineage_headers,
    with_header_facts,
)
from lockgroove.wire.forwarding import VERDICT_HEADER
from lockgroove.wire.framing import framed
from lockgroove.wire.handwritten_avro import read_record
from lockgroove.wire.origins import Origin
from lockgroove.wire.outbox import Delivery, Outbox, Slip
from lockgroove.wire.own_records import EncodedVerdict, passed_through, read_own_record, unchanged
from lockgroove.wire.records import ANY_PARTITION, Headers, Output

__all__ = ["VERDICT_HEADER", "Router", "read_verdict"]


class Router:
    def __init__(
        self,
        names: Names,
        partition_counts: Mapping[str, int],
        destinations: Destinations | None = None,
    ) -> None:
        self._names = names
        topics = {ruling: names.of(ruling) for ruling in Ruling}
        self._topics = {ruling: (one, partition_counts[one]) for ruling, one in topics.items()}
        self.outbox = Outbox(names.outbox, destinations or Destinations())

    def route(
        self,
        outcome: Outcome,
        token: str | None,
        state: State,
        key: bytes | None,
        headers: Headers,
        record: bytes,
        origin: Origin | None = None,
    ) -> list[Output]:
        """`key`, `headers` and `record` are the journal's, and the record is still encoded."""
        names, policy, outputs = self._names, state.policy, []
        for notice in outcome.notices:
            own = token if notice.phase is Phase.ADMITTED else None
            value = encode_notice(notice, own, record if notice.approval else b"")
            outputs.append(Output(names.recovery, value, notice.grant.encode(), 0))
        for expectation in outcome.expectations:
            partition = partition_for(expectation.expect.wiring, policy.topology.partitions)
            value = encode_join(expectation, version=policy.version)
            outputs.append(Output(names.joins, value, None, partition))
        for permit in outcome.permits:
            partition = partition_for(permit.wiring, policy.topology.partitions)
            value = PERMITS.encode(permit)
            outputs.append(Output(names.permits, value, permit.request.encode(), partition))
        for halt in outcome.halts:
            outputs.append(Output(names.halts, HALT_RECORDS.encode(halt), halt.kind.encode(), 0))
        verdict, serial = outcome.verdict, origin.serial if origin else None
        if verdict:
            if refused := verdict.released_from:
                value = RELEASES.encode(Released.of(verdict))
                outputs.append(Output(names.releases, value, refused.encode(), 0))
            topic, partitions = self._topics[verdict.verdict]
            # With no key to go by, a lineage's events still stay in order.
            partition = state.partition % partitions if key is None else ANY_PARTITION
            front, ours = encode_verdict(verdict, token, b""), lineage_headers(verdict, token)
            said = Output(topic, front + record, key, partition, headers + ours)
            if verdict.verdict is Ruling.DELIVERED and (origin or policy.reshapes(verdict.wiring)):
                judged = Judged(verdict, token, read_record(record))
                delivery = self._deliver(judged, EncodedVerdict(front, ours), said, origin, state)
                return framed(outputs, state.schema_ids) + delivery
            outputs.append(said)
        if serial:
            outputs += self.outbox.send(None, serial, state, is_page=False)
        return framed(outputs, state.schema_ids)

    def _deliver(
        self,
        judged: Judged,
        encoded: EncodedVerdict,
        said: Output,
        origin: Origin | None,
        state: State,
    ) -> list[Output]:
        """`said` is the record that the delivered topic gets by default."""
        (verdict, token, record), policy = judged, state.policy
        partition, sent, serial = astuple(origin) if origin else (0, None, None)
        # To the Kafka client 0 means now, and 1 is as near as it gets.
        timestamp, outputs = (verdict.time if sent is None else sent) or 1, []
        if topic := policy.wiring(verdict.wiring).deliver_to:
            value, headers = unchanged(judged, encoded)
            source = policy.topology.raw_topic(verdict.wiring) if origin else None
            slip = Slip(topic, source, partition, timestamp)
            receipts = self._names.receipts
            outputs.append(Output(receipts, said.value, said.key, state.partition, said.headers))
        else:
            is_passthrough = policy.topology.delivered_format == "passthrough"
            if is_passthrough:
                value, headers = passed_through(judged, encoded)
            else:
                value, headers = framed([said], state.schema_ids)[0].value, said.headers or []
            if policy.has_baggage_handlers or (is_passthrough and has_baggage_token(headers)):
                headers = with_baggage_token(headers, token or "")
            slip = Slip(said.topic, None, partition, timestamp if is_passthrough else 0)
            if serial is None:
                return [said._replace(value=value, headers=headers, timestamp=slip.timestamp)]
        is_page = policy.for_type(record.type or "").rules.must_deliver
        delivery = Delivery(slip, said.key, value, headers)
        return outputs + self.outbox.send(delivery, serial, state, is_page=is_page)


def read_verdict(value: bytes | None, headers: Headers, key: bytes | None = None) -> Judged:
    """A record of a verdict topic or of a `deliver_to` topic, in any format."""
    judged = read_own_record(key, value, headers) or decode_verdict(value)
    return judged._replace(verdict=with_header_facts(judged.verdict, dict(headers)))
