"""What a test does and sees: the producer's, the operator's and the reader's side."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import reduce
from itertools import count
from os import PathLike
from threading import RLock
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.amounts import ZERO, add, format_amount
from lockgroove.core.model.durations import as_datetime, from_datetime, parse_duration
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.phases import MEANINGS, Phase
from lockgroove.core.policy.topology import Topology
from lockgroove.core.policy.versions import NEWEST, version_numbered
from lockgroove.kafka.sizes import BROKER_DEFAULT_LIMIT
from lockgroove.recovery import Allowance, Refusal, sign, sign_joint, sign_range
from lockgroove.recovery.cancellations import require_cancelled, require_cancelling
from lockgroove.recovery.ranges import require_ranges
from lockgroove.recovery.signing import public_key
from lockgroove.recovery.status import fold
from lockgroove.runtime.app import App
from lockgroove.runtime.call import draft
from lockgroove.runtime.event import Event
from lockgroove.runtime.exhaustion import HOOKS_NEED_VERSION_2
from lockgroove.runtime.source import require_wiring, root_event
from lockgroove.simulation.deployment import Deployment
from lockgroove.testing.event_loops import awaitable
from lockgroove.testing.handlers import MemoryHandlers
from lockgroove.testing.sender import MemorySender
from lockgroove.text.display import suggestion
from lockgroove.topology import find_topology
from lockgroove.wire.grant_files import Grant, JointGrant, RangeGrant
from lockgroove.wire.grants import submission_record
from lockgroove.wire.outgoing import encode_data
from lockgroove.wire.records import RawRecord

_START = datetime(2030, 1, 1, tzinfo=UTC)
_UNCHANGED: Any = object()


@dataclass(frozen=True)
class Totals:
    """What has been charged to budgets."""

    events: int
    tokens: Decimal
    cost: Decimal


class Driver:
    def __init__(
        self,
        app: App | Topology | str | PathLike[str],
        *,
        start: datetime = _START,
        raise_errors: bool = True,
        version: int = NEWEST.number,
        max_message_bytes: int = BROKER_DEFAULT_LIMIT,
    ) -> None:
        """With `raise_errors` off, a handler's error is retried and recorded as in production.

        `version` is the deployment's. `max_message_bytes` is that setting of the raw topics whose
        wiring has no `max_bytes`.
        """
        if not isinstance(start, datetime):
            raise LockgrooveError(f"start must be a datetime, not {type(start).__name__}")
        app = app if isinstance(app, App) else App(app)
        self._deployment = Deployment(app.topology, from_datetime(start), version_numbered(version))
        if app.hooks and not self._deployment.policy.version.stops_calls:
            raise LockgrooveError(HOOKS_NEED_VERSION_2)
        self._lock = RLock()
        self._sender = MemorySender(self._deployment, self._lock, max_message_bytes)
        self._handlers = MemoryHandlers(
            app.handlers,
            app.hooks,
            self._deployment,
            self._sender,
            self._lock,
            raise_errors=raise_errors,
        )
        self._sent = count()

    @property
    def now(self) -> datetime:
        return as_datetime(self._deployment.now)

    def send(
        self,
        wiring: str,
        type: str | None,
        data: Any = None,
        *,
        subject: str | None = None,
        id: str | None = None,
        key: str | bytes | None = None,
        content_type: str | None = None,
        headers: Mapping[str, str | bytes] | None = None,
        cause: str | Iterable[str] | None = None,
    ) -> Event:
        """Send an event as a source, run all that follows from it, and return it with its verdict.

        If it waits to be joined, the wait is skipped, unless a call falls due during it.
        For a batch that is split, it returns the first element. With no `type`, the record is a
        plain producer's, with only the attributes that are given.
        """
        raw = self._post(wiring, type, data, subject, id, key, content_type, headers, cause)
        while not (judged := self._deployment.verdict_of(raw)):
            self._handlers.run_out_a_wait()
        return Event.of(judged)

    def post(
        self,
        wiring: str,
        type: str | None,
        data: Any = None,
        *,
        subject: str | None = None,
        id: str | None = None,
        key: str | bytes | None = None,
        content_type: str | None = None,
        headers: Mapping[str, str | bytes] | None = None,
        cause: str | Iterable[str] | None = None,
    ) -> None:
        """`send` without waiting for the verdict, as a webhook's sender does."""
        self._post(wiring, type, data, subject, id, key, content_type, headers, cause)

    def advance(self, duration: str | timedelta) -> None:
        """Turn the clock. Paced events, retries, waits and expiry each happen at their moment."""
        if isinstance(duration, timedelta):
            self._handlers.run(from_datetime(self.now + duration))
        else:
            self._handlers.run(self._deployment.now + parse_duration(duration))

    def apply(
        self,
        topology: Topology | str | PathLike[str],
        *,
        upgrade: bool = False,
        abandon: Collection[str] = (),
    ) -> None:
        new = find_topology(topology)
        if new.partitions != self._topology.partitions:
            raise LockgrooveError(f"partitions: the count is fixed at {self._topology.partitions}")
        with self._lock:
            named = new.model_copy(update={"name": self._topology.name})
            self._deployment.apply(named, upgrade=upgrade, abandon=abandon)

    def stop(self, wiring: str) -> None:
        self._set_switch(wiring, stopped=True)

    def resume(self, wiring: str, *, release: bool = False) -> None:
        with self._lock:
            self._set_switch(wiring, stopped=False)
            if release:
                self._deployment.release(wiring)
        self._handlers.run(self._deployment.now)

    def release(self, wiring: str, *, since: datetime | None = None) -> list[Event]:
        """Release what the wiring had suppressed, as an approver. Returns the new verdicts."""
        self._require(wiring)
        deployment, start = self._deployment, from_datetime(since) if since else 0
        require_ranges(deployment.policy.version)
        grant = sign_range(
            deployment.controls.latest.deployment,
            wiring,
            self._new_approver(),
            since=start,
            until=deployment.now,
            reason="a test",
            now=self.now,
        )
        self._submit(grant)
        with self._lock:
            before = len(deployment.verdicts)
            deployment.release_events(deployment.suppressed(wiring), grant.id)
            judged = deployment.verdicts[before:]
        self._handlers.run(deployment.now)
        return [Event.of(one) for one in judged if one.verdict.released_from]

    def cancel(self, event: Event, reason: str = "a test", *, by: str = "driver") -> None:
        """End the event's lineage for good."""
        require_cancelling(self._deployment.policy.version, reason)
        with self._lock:
            require_cancelled(self._deployment.cancel(event.root, by=by, why=reason))
        self._handlers.run(self._deployment.now)

    def recover(
        self,
        refused: Event | Iterable[Event],
        data: Any = _UNCHANGED,
        *,
        to: str | None = None,
        accept: Iterable[str] = (),
        then: Iterable[str] | None = None,
        allowance: Allowance | None = None,
    ) -> str:
        """Grant one attempt at each refusal, as an approver. Returns where the attempts end up.

        That is `accepted` only if all are. `data` corrects the payload of a single refusal.
        """
        deployment, key = self._deployment, self._new_approver()
        refusals = list(map(self._refusal, [refused] if isinstance(refused, Event) else refused))
        terms: dict[str, Any] = {"to": to, "accept": accept, "then": then, "allowance": allowance}
        terms |= {"reason": "a test", "now": self.now, "topology": self._topology}
        grant: Grant | JointGrant
        if len(refusals) == 1:
            artifact, content_type = encode_data(None if data is _UNCHANGED else data)
            grant = sign(refusals[0], key, artifact=artifact, content_type=content_type, **terms)
        elif data is _UNCHANGED:
            grant = sign_joint(refusals, key, **terms)
        else:
            raise LockgrooveError("`data` corrects one refusal; leave it out for several")
        for part in grant.parts:
            self._submit(part)
        self._handlers.run(deployment.now)
        ids = {part.id for part in grant.parts}
        phases = (one.phase for one in fold(deployment.notices) if one.grant in ids)
        return str(next((one for one in phases if one is not Phase.ACCEPTED), Phase.ACCEPTED))

    # For an async test. Async handlers then run on the test's own event loop.
    send_async = awaitable(send)
    post_async = awaitable(post)
    advance_async = awaitable(advance)
    resume_async = awaitable(resume)
    release_async = awaitable(release)
    cancel_async = awaitable(cancel)
    recover_async = awaitable(recover)

    def is_stopped(self, wiring: str) -> bool:
        self._require(wiring)
        return self._deployment.controls.is_stopped(wiring)

    def spent(self, event: Event | None = None, *, wiring: str | None = None) -> Totals:
        """The counters of an event's lineage, or of all lineages; with `wiring`, only its share."""
        if not isinstance(event, Event | None):
            raise LockgrooveError("spent takes an Event, such as the one that send returns")
        if wiring is not None:
            self._require(wiring)
        with self._lock:
            roots = (
                {event.root} if event else {one.verdict.root for one in self._deployment.verdicts}
            )
            lineages = list(filter(None, map(self._deployment.lineage_of, roots)))
        shares = [
            share
            for lineage in lineages
            for name, share in lineage.shares.items()
            if wiring in (None, name)
        ]
        return Totals(
            sum(share.events for share in shares),
            Decimal(format_amount(reduce(add, (share.tokens for share in shares), ZERO))),
            Decimal(format_amount(reduce(add, (share.cost for share in shares), ZERO))),
        )

    @property
    def events(self) -> list[Event]:
        """Every event that has a verdict, in the order judged."""
        return [Event.of(judged) for judged in self._deployment.verdicts]

    @property
    def delivered(self) -> list[Event]:
        return self._ruled(Ruling.DELIVERED)

    def delivered_to(self, topic: str) -> list[Event]:
        """What a consumer of that topic gets, in order."""
        known = {self._deployment.names.of(Ruling.DELIVERED), *self._topology.destinations()}
        found = [Event.of(judged) for name, judged in self._deployment.deliveries if name == topic]
        if not (found or topic in known):
            raise LockgrooveError(f"nothing is delivered to {topic}; {suggestion(topic, known)}")
        return found

    @property
    def suppressed(self) -> list[Event]:
        return self._ruled(Ruling.SUPPRESSED)

    @property
    def exhausted(self) -> list[Event]:
        return self._ruled(Ruling.EXHAUSTED)

    @property
    def rejected(self) -> list[Event]:
        return self._ruled(Ruling.REJECTED)

    @property
    def alarms(self) -> list[Alarm]:
        """Each alarm with its count so far. Unlike the worker, this does not wait for more."""
        with self._lock:
            return self._deployment.latest_alarms()

    @property
    def _topology(self) -> Topology:
        return self._deployment.policy.topology

    def _post(
        self,
        wiring: str,
        type: str | None,
        data: Any,
        subject: str | None,
        id: str | None,
        key: str | bytes | None,
        content_type: str | None,
        headers: Mapping[str, str | bytes] | None,
        cause: str | Iterable[str] | None,
    ) -> RawRecord:
        event = draft(
            "plain" if type is None else type, data, subject, key, content_type, headers, cause
        )
        require_wiring(self._topology, wiring, "source")
        settings = self._topology.wirings[wiring]
        outgoing = root_event(wiring, id or f"sent-{next(self._sent)}", event, settings)
        if type is None:
            given = {"ce_id": id, "content-type": content_type}
            unsaid = {"ce_specversion", "ce_type", "ce_source"}
            unsaid |= {name for name, value in given.items() if not value}
            outgoing = outgoing._replace(
                headers=[h for h in outgoing.headers if h[0] not in unsaid]
            )
        (raw,) = self._sender.write(self._topology.raw_topic(wiring), [outgoing])
        self._handlers.run(self._deployment.now)
        return raw

    def _new_approver(self) -> Ed25519PrivateKey:
        key = Ed25519PrivateKey.generate()
        approvers = self._topology.approvers | {"driver": public_key(key)}
        self.apply(self._topology.model_copy(update={"approvers": approvers}))
        return key

    def _submit(self, grant: Grant | RangeGrant) -> None:
        with self._lock:
            answer = self._deployment.request(submission_record(grant, grant.id, "driver"))
        if denial := answer.notice.denial:
            raise LockgrooveError(f"refused: {denial}: {MEANINGS[denial]}")

    def _refusal(self, refused: Event) -> Refusal:
        deployment = self._deployment
        judged = next(one for one in deployment.verdicts if one.verdict.event == refused.event_id)
        return Refusal.of(judged, deployment.record_of)

    def _set_switch(self, wiring: str, *, stopped: bool) -> None:
        with self._lock:
            if self.is_stopped(wiring) != stopped:
                self._deployment.set_switch(wiring, stopped=stopped)

    def _require(self, wiring: str) -> None:
        require_wiring(self._topology, wiring, None)

    def _ruled(self, ruling: Ruling) -> list[Event]:
        return [Event.of(one) for one in self._deployment.verdicts if one.verdict.verdict is ruling]
