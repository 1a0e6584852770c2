"""From what the judge said to the records that say it, and back."""

from collections.abc import Mapping

from lockgroove.core.correlation.joins import partition_for
from lockgroove.core.judge.state import State
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.names import Names
from lockgroove.core.model.phases import Phase
from lockgroove.core.model.verdict import Outcome, Verdict
from lockgroove.wire import own_records
from lockgroove.wire.destinations import Destinations
from lockgroove.wire.embedded_tokens import has_baggage_token, with_baggage_token
from lockgroove.wire.entries import encode_join
from lockgroove.wire.envelopes import (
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
        verdict = outcome.verdict
        if verdict:
            topic, partitions = self._topics[verdict.verdict]
            # With no key to go by, a lineage's events still stay in order.
            partition = state.partition % partitions if key is None else ANY_PARTITION
            value = encode_verdict(verdict, token, record)
            said = Output(topic, value, key, partition, headers + lineage_headers(verdict, token))
            if verdict.verdict is Ruling.DELIVERED and (origin or policy.reshapes_deliveries):
                delivery = self._deliver(verdict, token, record, said, origin, state)
                return framed(outputs, state.schema_ids) + delivery
            outputs.append(said)
        if origin and origin.serial:
            outputs += self.outbox.send(None, origin.serial, state, is_page=False)
        return framed(outputs, state.schema_ids)

    def _deliver(
        self,
        verdict: Verdict,
        token: str | None,
        encoded: bytes,
        said: Output,
        origin: Origin | None,
        state: State,
    ) -> list[Output]:
        """`said` is the record that the delivered topic would get by default."""
        policy, serial, outputs = state.policy, origin.serial if origin else None, []
        topic = policy.wiring(verdict.wiring).deliver_to
        value, headers, timestamp = said.value, said.headers or [], 0
        is_passthrough = policy.topology.delivered_format == "passthrough"
        if topic or is_passthrough:
            shape = own_records.unchanged if topic else own_records.passed_through
            value, headers = shape(Judged(verdict, token, read_record(encoded)))
            # To the Kafka client 0 means now, and 1 is as near as it gets.
            sent = origin.timestamp if origin else None
            timestamp = (verdict.time if sent is None else sent) or 1
        else:
            value = framed([said], state.schema_ids)[0].value
        is_stale = is_passthrough and has_baggage_token(headers)
        if token and not topic and (is_stale or policy.has_baggage_handlers):
            headers = with_baggage_token(headers, token)
        if not (topic or serial):
            return [said._replace(value=value, headers=headers, timestamp=timestamp)]

        source = policy.topology.raw_topic(verdict.wiring) if topic and origin else None
        slip = Slip(topic or said.topic, source, origin.partition if origin else 0, timestamp)
        if topic:
            outputs.append(said._replace(topic=self._names.receipts, partition=state.partition))
        is_page = serial is not None and _is_page(said, state)
        delivery = Delivery(slip, said.key, value, headers)
        return outputs + self.outbox.send(delivery, serial, state, is_page=is_page)


def read_verdict(value: bytes | None, headers: Headers, key: bytes | None = None) -> Judged:
    """A record of a verdict topic or of a `deliver_to` topic, in any format."""
    judged = own_records.read_own_record(key, value, headers) or decode_verdict(value)
    return judged._replace(verdict=with_header_facts(judged.verdict, dict(headers)))


def _is_page(said: Output, state: State) -> bool:
    type = next((value for name, value in said.headers or () if name == "ce_type"), None)
    return state.policy.for_type((type or b"").decode()).rules.must_deliver
