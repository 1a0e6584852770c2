"""Recovery against a running deployment. It asks, and the judge decides."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from typing import Any, NamedTuple, Self, TypeVar

from lockgroove.core.grants.ranges import RangeTerms, read_range_terms
from lockgroove.core.grants.terms import Terms, allowance_id, read_terms
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import EventId
from lockgroove.core.model.names import Names
from lockgroove.core.model.phases import MEANINGS, Phase
from lockgroove.core.model.releases import Released, ReleaseEnding
from lockgroove.core.model.verdict import Halt, Notice
from lockgroove.core.policy.topology import Topology
from lockgroove.core.policy.versions import NEWEST, Version
from lockgroove.kafka import releases, suppressed
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.control import Controls, current_user
from lockgroove.kafka.journal import Journal
from lockgroove.kafka.messages import headers_of, own_record, verdict_of
from lockgroove.kafka.reader import Reader
from lockgroove.kafka.sender import Sender
from lockgroove.kafka.switches import wait_for_judge
from lockgroove.recovery.cancellations import require_cancelled, require_cancelling, root_of
from lockgroove.recovery.outstanding import RefusedWork
from lockgroove.recovery.ranges import require_ranges
from lockgroove.recovery.reconciliation import Reconciled, examine
from lockgroove.recovery.refusals import Refusal
from lockgroove.recovery.status import Status, fold
from lockgroove.topology import find_topology
from lockgroove.wire.envelopes import HALT_RECORDS, decode_notice
from lockgroove.wire.grant_files import Grant, JointGrant, RangeGrant
from lockgroove.wire.grants import (
    Original,
    cancellation_record,
    revocation_record,
    submission_record,
)
from lockgroove.wire.outgoing import Outgoing

T = TypeVar("T", Notice, Halt)

_REFUSING = [ruling for ruling in Ruling if ruling is not Ruling.DELIVERED]


class _NoAnswerError(LockgrooveError):
    pass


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

    @property
    def deployment(self) -> str:
        """The id that starts each event id."""
        return self._controls.latest.deployment

    def refusals(
        self,
        *,
        since: int | None = None,
        event: str | None = None,
        root: str | None = None,
        with_events: bool = True,
    ) -> Iterator[Refusal]:
        """Every refusal that has evidence. `since` is in milliseconds since the epoch.

        Without `with_events`, the event that a call was for is not looked up, which is quicker.
        """
        cluster = self._cluster
        named = {"ce_lineageevent": event, "ce_lineageroot": root}
        wanted = {(name, one.encode()) for name, one in named.items() if one}
        partitions = cluster.partitions(*map(self._names.of, _REFUSING))
        starts = (
            cluster.offsets_since(partitions, since) if since else cluster.start_offsets(partitions)
        )
        with (
            Reader(cluster, self._names.readers) as reader,
            Journal(cluster, self._names) as journal,
        ):
            record_of = (lambda one: journal.entry(one)[1]) if with_events else None
            for message in reader.read(starts):
                if wanted and not wanted.issubset(headers_of(message)):
                    continue
                judged = verdict_of(message)
                if event or judged.verdict.evidence:
                    yield Refusal.of(judged, record_of)

    def outstanding(self, root: str) -> list[Refusal]:
        """What a budget refused or what failed in a lineage, and has no open or accepted attempt.

        Work that was refused several times is listed once, so all of these may be granted.
        """
        return RefusedWork(self.refusals(root=root), self.status()).outstanding()

    def overtaken_by(self, grant: Grant | JointGrant) -> list[Status]:
        """The other grants that have done some of this one's work since it was signed."""
        terms, own = grant.parts[0].terms, {one.id for one in grant.parts}
        grants = self.status()
        since = {
            one.grant
            for one in grants
            for notice in one.history
            if notice.phase is Phase.ACCEPTED
            and notice.root == terms.root
            and notice.time > terms.issued
        } - own
        if not since:
            return []
        work = RefusedWork(self.refusals(root=terms.root, with_events=False), grants)
        done = work.accepted(one.terms.event for one in grant.parts)
        return [one for one in done if one.grant in since]

    def refusal(self, event: str) -> Refusal:
        _event_id(event)
        for refusal in self.refusals(event=event):
            return refusal
        raise LockgrooveError(f"no refusal of {event} is on record; see `lockgroove recover list`")

    def submit(
        self, grant: Grant | JointGrant, *, by: str | None = None, timeout: float = 60
    ) -> Answer:
        """For a joint grant, the answer is that of the first part that was refused, if any was."""
        return _first_refused(self.submit_parts(grant, by=by, timeout=timeout))

    def submit_parts(
        self, grant: Grant | JointGrant, *, by: str | None = None, timeout: float = 60
    ) -> list[Answer]:
        self._require_terms(grant)
        parts, who = {secrets.token_hex(16): one for one in grant.parts}, by or current_user()
        records = {
            request: submission_record(one, request, who, self._original(one.terms))
            for request, one in parts.items()
        }
        return self._ask_about_grants(records, timeout)

    def release(
        self, grant: RangeGrant, *, by: str | None = None, timeout: float = 60
    ) -> list[ReleaseEnding]:
        """Submit a range grant, and release what it covers. Call it again if it is interrupted."""
        controls, terms, request = self._controls, grant.terms, secrets.token_hex(16)
        controls.sync()
        require_ranges(controls.policy.version)
        record = submission_record(grant, request, by or current_user())
        try:
            (answer,) = self._ask_about_grants({request: record}, timeout)
        except _NoAnswerError:
            raise LockgrooveError(
                f"no worker answered within {timeout:g} seconds, so nothing was released; start a "
                "worker and run this again"
            ) from None
        if not answer.ok:
            raise LockgrooveError(f"refused: {answer.why_not}")
        wait_for_judge(controls, timeout)  # Only the first partition has answered.
        wiring = controls.policy.current_name(terms.wiring)
        found = suppressed.in_range(controls, wiring, terms.since, terms.until, terms.types)
        return releases.release(controls, wiring, found.events, grant.id, timeout)

    def released(self) -> dict[str, Released]:
        """The new verdict of each released event, by the id under which it was refused."""
        return suppressed.read_releases(self._controls)

    def revoke(
        self,
        grant: Grant | JointGrant | RangeGrant | str,
        *,
        reason: str = "",
        by: str | None = None,
        timeout: float = 60,
    ) -> Answer:
        """Bar a grant, or close its open attempts. One that was admitted may be named by its id."""
        parts: list[Terms | RangeTerms]
        if isinstance(grant, RangeGrant):
            parts = [grant.terms]
        elif isinstance(grant, str):
            approvals = (one.approval for one in self.status(grant) if one.event != grant)
            documents = (one.terms for one in approvals if one)
            read = (read_terms(one) or read_range_terms(one) for one in documents)
            parts = [one for one in read if one]
            if not parts:
                raise LockgrooveError(
                    f"grant {grant} has not been admitted; to revoke it, pass its file instead of "
                    "its id"
                )
        else:
            parts = [one.terms for one in grant.parts]
        requests, who = {secrets.token_hex(16): one for one in parts}, by or current_user()
        records = {key: revocation_record(one, key, who, reason) for key, one in requests.items()}
        answers = self._ask_about_grants(records, timeout)
        return next((one for one in answers if one.ok), answers[0])  # Some may have finished.

    def cancel(
        self, event: str, *, reason: str, by: str | None = None, timeout: float = 60
    ) -> Halt:
        """End the lineage of an event for good. The answer says who did, if someone had already."""
        require_cancelling(self._version(), reason)
        found, entry = _event_id(event), None
        if self._is_ours(found):
            with Journal(self._cluster, self._names) as journal:
                entry, _ = journal.entry(found)
        request, who = secrets.token_hex(16), by or current_user()
        record = cancellation_record(root_of(found, entry), request, who, reason.strip())
        answers = self._ask(self._names.halts, HALT_RECORDS.decode, {request: record}, timeout)
        return require_cancelled(answers[0])

    def status(self, of: str | None = None) -> list[Status]:
        """Every grant, oldest first, or those with this grant id or refused event."""
        with Reader(self._cluster, self._names.readers) as reader:
            posted = (decode_notice(one.value()) for one in reader.read_topic(self._names.recovery))
            return [one for one in fold(posted) if _is_about(one, of)]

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

    def _is_ours(self, event: EventId) -> bool:
        return event.deployment == self.deployment and event.partition < self.topology.partitions

    def _original(self, terms: Terms) -> Original | None:
        event = EventId.parse(terms.event)
        if terms.to or not self._is_ours(event):
            return None
        with Journal(self._cluster, self._names) as journal:
            return next((Original.of(own_record(one)) for one in journal.messages([event])), None)

    def _version(self) -> Version:
        """The deployment may have been upgraded since this client was made."""
        if self._controls.policy.version != NEWEST:
            self._controls.sync()
        return self._controls.policy.version

    def _require_terms(self, grant: Grant | JointGrant) -> None:
        needed = grant.parts[0].terms.version
        if needed > 1 and needed > self._version().newest_terms:
            raise LockgrooveError(
                "a grant for several events, or with `*` for --accept or --then, needs deployment "
                "version 2; sign one for each event, and name its --accept and --then"
            )

    def _ask_about_grants(self, records: Mapping[str, Outgoing], timeout: float) -> list[Answer]:
        def decode(value: bytes | None) -> Notice:
            return decode_notice(value).notice

        return list(map(Answer, self._ask(self._names.recovery, decode, records, timeout)))

    def _ask(
        self,
        topic: str,
        decode: Callable[[bytes | None], T],
        records: Mapping[str, Outgoing],
        timeout: float,
    ) -> list[T]:
        """Send each request, and find its answer in `topic` by its nonce."""
        cluster, deadline = self._cluster, time.monotonic() + timeout
        answers: dict[str, T] = {}
        with Reader(cluster, self._names.readers) as reader:
            reader.add(cluster.end_offsets(cluster.partitions(topic)))
            sender = Sender(cluster)
            for record in records.values():
                sender.send(self._names.grants, [record])
            while time.monotonic() < deadline:
                for answer in (decode(message.value()) for message in reader.poll(0.1)):
                    if answer.request and answer.request in records:
                        answers.setdefault(answer.request, answer)
                if len(answers) == len(records):
                    return [answers[request] for request in records]
        follow = "; see `lockgroove recover status`" * (topic == self._names.recovery)
        raise _NoAnswerError(
            f"no worker answered within {timeout:g} seconds. The request is in Kafka and will "
            f"still be judged{follow}"
        )


def _event_id(event: str) -> EventId:
    try:
        return EventId.parse(event)
    except ValueError as error:
        raise LockgrooveError(str(error)) from None


def _is_about(status: Status, name: str | None) -> bool:
    return name in (None, status.grant, status.event, allowance_id(status.grant))


def _first_refused(answers: list[Answer]) -> Answer:
    return next((one for one in answers if not one.ok), answers[0])
