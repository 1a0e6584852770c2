"""Starts lineages: sends events as a source wiring."""

from collections.abc import Iterable, Mapping
from typing import Any
from uuid import uuid4

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.topology import Topology, Wiring
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.sender import Sender
from lockgroove.runtime.call import Draft, draft
from lockgroove.text.display import suggestion
from lockgroove.wire.outgoing import Outgoing, binary_event
from lockgroove.wire.shared_topics import as_written_by


def require_wiring(topology: Topology, name: str, kind: str | None) -> None:
    wiring = topology.wirings.get(name)
    if wiring is None:
        fix = suggestion(name, topology.wirings)
        raise LockgrooveError(f"the topology has no wiring {name!r}; {fix}")
    if kind and wiring.kind != kind and not (kind == "source" and wiring.may_start_lineages):
        raise LockgrooveError(f"wirings.{name} is a {wiring.kind}, but a {kind} is needed here")


def root_event(wiring: str, id: str, event: Draft, settings: Wiring | None = None) -> Outgoing:
    attributes = {"id": id, "source": wiring, "type": event.type, "subject": event.subject or None}
    attributes["lineagetoken"] = ",".join(event.causes) or None
    outgoing = binary_event(attributes, event.value, event.content_type, event.key or event.subject)
    headers = outgoing.headers + event.headers
    return outgoing._replace(headers=as_written_by(settings, headers) if settings else headers)


class Source:
    def __init__(self, topology: Topology, wiring: str, cluster: Cluster) -> None:
        require_wiring(topology, wiring, "source")
        self._wiring, self._settings = wiring, topology.wirings[wiring]
        self._topic = topology.raw_topic(wiring)
        if self._topic not in cluster.partition_counts():
            raise LockgrooveError(f"Kafka has no topic {self._topic} yet; start a worker first")
        self._sender = Sender(cluster)

    def send(
        self,
        type: str,
        data: Any = None,
        *,
        subject: str | None = None,
        id: str | None = None,
        key: str | bytes | None = None,
        content_type: str | None = None,
        headers: Mapping[str, str | bytes] | None = None,
        cause: str | Iterable[str] | None = None,
    ) -> str:
        """Send an event, and return its id once Kafka has it.

        Give an `id` of your own to make a second send a harmless resend. With a `call.token` as
        its `cause`, the event joins that lineage and its budget, however much later it comes.
        """
        id = id or str(uuid4())
        event = draft(type, data, subject, key, content_type, headers, cause)
        self._sender.send(self._topic, [root_event(self._wiring, id, event, self._settings)])
        return id
