"""A deployment in memory, as something to audit."""

from lockgroove.audit.exports import export
from lockgroove.audit.recording import ANSWERS, FAMILIES, Extent, Place, Snapshot, Stored
from lockgroove.core.model.journal import Control
from lockgroove.wire.envelopes import (
    ALARMS,
    encode_notice,
    encode_record,
    encode_verdict,
    lineage_headers,
    producer_headers,
)


class MemoryRecording:
    id = "sim"

    def __init__(self, deployment):
        self._controls = [entry for entry, _ in deployment.journal[0] if isinstance(entry, Control)]
        self.homes = len(deployment.journal)
        self.topics = {topic: [] for topic in FAMILIES}
        self.starts = dict.fromkeys(range(self.homes), 0)
        for partition, entries in enumerate(deployment.journal):
            raws = deployment.topics.read((deployment.names.journal, partition))
            for (entry, record), raw in zip(entries, raws, strict=True):
                place, time = (
                    Place("journal", partition, raw.offset),
                    getattr(entry, "time", 0) or 0,
                )
                value = raw.value
                self.topics["journal"].append(Stored(place, time, record and record.key, [], value))
        for judged in deployment.verdicts:
            self.add(judged)
        for notice, token, record in deployment.notices:
            value = encode_notice(notice, token, encode_record(record) if record else b"")
            self._append("recovery", notice.time, None, [], value)
        for topic, codec in ANSWERS.items():
            for answer in getattr(deployment, topic):
                self._append(topic, answer.time, None, [], codec.encode(answer))
        for alarm in deployment.latest_alarms():
            self._append("alarms", alarm.last_time, None, [], ALARMS.encode(alarm))

    def add(self, judged):
        verdict, token, record = judged
        headers = producer_headers(record) + lineage_headers(verdict, token)
        value = encode_verdict(verdict, token, encode_record(record))
        self._append(str(verdict.verdict), verdict.time, record.key, headers, value)

    def _append(self, topic, *stored):
        self.topics[topic].append(Stored(Place(topic, 0, len(self.topics[topic])), *stored))

    def controls(self):
        return self._controls

    def extent(self, topic):
        ends = {one.place.partition: one.place.offset + 1 for one in self.topics[topic]}
        return Extent(self.starts if topic == "journal" else dict.fromkeys(ends, 0), ends)

    def snapshot(self):
        extents = {topic: self.extent(topic) for topic in FAMILIES}
        return Snapshot(extents["journal"].ends, extents, {})

    def read(self, topic, extent):
        for one in self.topics[topic]:
            if one.place.offset >= extent.starts.get(one.place.partition, float("inf")):
                yield one

    def fetch(self, places):
        return {place: self.topics[place.topic][place.offset] for place in places}


def exported(deployment, folder):
    export(MemoryRecording(deployment), folder)
    return folder
