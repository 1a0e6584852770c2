"""The last hour's verdicts by wiring, counted from the headers of the verdict topics."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any

from confluent_kafka import Message

from lockgroove.audit.recording import VERDICT_TOPICS, ruling_in
from lockgroove.core.model.durations import HOUR, format_time
from lockgroove.core.model.enums import Ruling
from lockgroove.core.policy.documents import compile_handler_policy
from lockgroove.kafka.census import Census
from lockgroove.kafka.cluster import TIMEOUT
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import offset_of, partition_of, raw_headers_of, verdict_of
from lockgroove.kafka.reader import Reader
from lockgroove.wire.avro import FormatError
from lockgroove.wire.records import Partition

_RULINGS = tuple(map(str, Ruling))


class RecentVerdicts:
    def __init__(self, controls: Controls, reader: Reader) -> None:
        self._controls, self._reader = controls, reader
        self._censuses = {topic: Census(reader, _wiring_and_reason) for topic in VERDICT_TOPICS}
        self._searched: dict[Partition, int] = {}

    def count(self, partitions: Collection[Partition], now: int, *, exact: bool) -> dict[str, Any]:
        since = now - HOUR
        rulings: dict[str, Counter[str]] = defaultdict(Counter)
        reasons: dict[str, Counter[str]] = defaultdict(Counter)
        estimated, policy = set(), self._controls.policy
        for topic, census in self._censuses.items():
            own = [at for at in partitions if at[0] == self._controls.names.of(topic)]
            counts, is_exact = census.count(self._spans(topic, own, since), exact=exact)
            if not is_exact:
                estimated.add(ruling_in(topic))
            for (name, reason), count in counts.items():
                if wiring := policy.renames.get(name, name):  # A record with none is no verdict.
                    rulings[wiring][ruling_in(topic)] += count
                    reasons[wiring].update({reason: count} if reason else {})
        rows = [
            {
                "wiring": wiring,
                "owner": policy.wiring(wiring).owner,
                "verdicts": {ruling: rulings[wiring][ruling] for ruling in _RULINGS},
                "reasons": dict(reasons[wiring].most_common()),
            }
            for wiring in sorted({*policy.topology.wirings, *rulings})
        ]
        return {
            "since": format_time(since),
            "estimated": [ruling for ruling in _RULINGS if ruling in estimated],
            "verdicts": {name: sum(one[name] for one in rulings.values()) for name in _RULINGS},
            "wirings": rows,
        }

    def _spans(self, topic: str, own: list[Partition], since: int) -> dict[Partition, range]:
        cluster = self._controls.cluster
        ends = cluster.stable_offsets(own)
        written = {at: end for at, end in ends.items() if end}
        # The in-process cluster cannot find a time.
        if cluster.is_mock or (topic == Ruling.DELIVERED and self._has_producers_times()):
            starts = self._search(written, since)
        else:
            starts = cluster.offsets_since(written, since)
        return {at: range(start, ends[at]) for at, start in starts.items()}

    def _has_producers_times(self) -> bool:
        return any(
            compile_handler_policy(one.document, None).topology.delivered_format == "passthrough"
            for one in self._controls.policies
            if "passthrough" in one.document  # Compiling them all would be slow.
        )

    def _search(self, ends: dict[Partition, int], since: int) -> dict[Partition, int]:
        """Bisect by the verdicts' own times, as Kafka's index has the producers'."""
        starts = self._controls.cluster.start_offsets(ends)
        low = {at: max(start, self._searched.get(at, 0)) for at, start in starts.items()}
        high = dict(ends)
        probes = {at: low[at] for at in low if low[at] < high[at]}  # It has seldom moved far.
        while probes:
            heads = {partition_of(one): one for one in self._reader.heads(probes, high, TIMEOUT)}
            for at, probe in probes.items():
                if at in heads and _judged_at(heads[at]) < since:
                    low[at] = offset_of(heads[at]) + 1
                else:
                    high[at] = probe
            probes = {at: (low[at] + high[at]) // 2 for at in probes if low[at] < high[at]}
        self._searched = low
        return low


def _wiring_and_reason(message: Message) -> tuple[str, str]:
    headers = dict(raw_headers_of(message) or ())
    wiring, reason = headers.get("ce_lineagewiring"), headers.get("ce_lineagereason")
    return (wiring or b"").decode(errors="replace"), (reason or b"").decode(errors="replace")


def _judged_at(message: Message) -> int:
    try:
        return verdict_of(message).verdict.time
    except FormatError:
        return message.timestamp()[1]
