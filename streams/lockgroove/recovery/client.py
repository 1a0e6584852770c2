"""Recovery against a running deployment. It asks, and the judge decides."""

import secrets
import time
from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any, NamedTuple, Self

from lockgroove.core.grants.terms import read_terms
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import EventId
from lockgroove.core.model.names import Names
from lockgroove.core.model.phases import MEANINGS
from lockgroove.core.model.verdict import Notice
from lockgroove.core.policy.topology import Topology
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.control import Controls, current_user
from lockgroove.kafka.messages import headers_of, verdict_of
from lockgroove.kafka.reader import Reader
from lockgroove.kafka.sender import Sender
from lockgroove.recovery.reconciliation import Reconciled, examine
from lockgroove.recovery.refusals import Refusal
from lockgroove.recovery.status import Status, fold
from lockgroove.topology import find_topology
from lockgroove.wire.envelopes import decode_notice
from lockgroove.wire.grants import Grant, revocation_record, submission_record
from lockgroove.wire.outgoing import Outgoing

_REFUSING = [ruling for ruling in Ruling if ruling is not Ruling.DELIVERED]


class Answer(NamedTuple):
    """The judge's answer to this very request."""

    notice: Notice

    @property
    def ok(self) -> bool:
        return self.notice.denial is None

    @property
    def why_not(self) -> str | None:
        denial = self.notice.denial
        return denial and f"{denial}: {MEANINGS[denial]}"


class Recovery:
    def __init__(
        self,
        topology: str | PathLike[str] | Topology | None = None,
        *,
        bootstrap: str | None = None,
        kafka: Mapping[str, Any] | None = None,
    ) -> None:
        self._cluster, self._names = Cluster(bootstrap, kafka), Names(find_topology(topology).name)
        self._controls = Controls.of_deployment(self._cluster, self._names)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._controls.close()

    @property
    def topology(self) -> Topology:
        """The policy in force."""
        return self._controls.policy.topology

    def refusals(self, *, since: int | None = None, event: str | None = None) -> Iterator[Refusal]:
        """Every refusal that has evidence. `since` is in milliseconds since the epoch."""
        cluster = self._cluster
        partitions = cluster.partitions(*map(self._names.of, _REFUSING))
        starts = (
            cluster.offsets_since(partitions, since) if since else cluster.start_offsets(partitions)
        )
        with Reader(cluster, self._names.readers) as reader:
            for message in reader.read(starts):
                if event and ("ce_lineageevent", event.encode()) not in headers_of(message):
                    continue
                judged = verdict_of(message)
                if event or judged.verdict.evidence:
                    yield Refusal.of(judged)

    def refusal(self, event: str) -> Refusal:
        try:
            EventId.parse(event)
        except ValueError as error:
            raise LockgrooveError(str(error)) from None
        for refusal in self.refusals(event=event):
            return refusal
        raise LockgrooveError(f"no refusal of {event} is on record; see `lockgroove recover list`")

    def submit(self, grant: Grant, *, by: str | None = None, timeout: float = 60) -> Answer:
        request = secrets.token_hex(16)
        return self._ask(request, submission_record(grant, request, by or current_user()), timeout)

    def revoke(
        self, grant: Grant | str, *, reason: str = "", by: str | None = None, timeout: float = 60
    ) -> Answer:
        """Bar a grant, or close its open attempt. One that was admitted may be named by its id."""
        if isinstance(grant, str):
            approval = next(
                (one.approval for one in self.status(grant) if one.grant == grant), None
            )
            terms = read_terms(approval.terms) if approval else None
            if terms is None:
                raise LockgrooveError(
                    f"grant {grant} has not been admitted; to revoke it, pass its file instead of "
                    "its id"
                )
        else:
            terms = grant.terms
        request = secrets.token_hex(16)
        record = revocation_record(terms, request, by or current_user(), reason)
        return self._ask(request, record, timeout)

    def status(self, of: str | None = None) -> list[Status]:
        """Every grant, oldest first, or those with this grant id or refused event."""
        with Reader(self._cluster, self._names.readers) as reader:
            posted = (decode_notice(one.value()) for one in reader.read_topic(self._names.recovery))
            return [one for one in fold(posted) if of in (None, one.grant, one.event)]

    def reconcile(self, of: str | None = None, *, timeout: float = 30) -> list[Reconciled]:
        """Each grant's row of the crash-state table, once the workers have done what it asks.

        It writes nothing, and never dispatches.
        """
        deadline = time.monotonic() + timeout
        while True:
            before = self.status(of)
            findings = [examine(self._controls, one, one.phase) for one in before if one.phase]
            if [one.phase for one in self.status(of)] != [one.phase for one in before]:
                continue  # An output was judged while we looked for it.
            if time.monotonic() >= deadline or not any(one.needs_worker for one in findings):
                return findings
            time.sleep(0.5)

    def _ask(self, request: str, record: Outgoing, timeout: float) -> Answer:
        cluster, deadline = self._cluster, time.monotonic() + timeout
        with Reader(cluster, self._names.readers) as reader:
            reader.add(cluster.end_offsets(cluster.partitions(self._names.recovery)))
            Sender(cluster).send(self._names.grants, [record])
            while time.monotonic() < deadline:
                for message in reader.poll(0.1):
                    notice = decode_notice(message.value()).notice
                    if notice.request == request:
                        return Answer(notice)
        raise LockgrooveError(
            f"no worker answered within {timeout:g} seconds. The request is in Kafka and will "
            "still be judged; see `lockgroove recover status`"
        )
