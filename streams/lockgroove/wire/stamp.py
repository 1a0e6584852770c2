"""Stamping: from a raw record to what the journal holds of it. It reads no clock."""

from typing import Any, NamedTuple

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from lockgroove.core.correlation.joins import Arrival, Link
from lockgroove.core.fingerprint.jsonpath import compile_paths
from lockgroove.core.fingerprint.jsonvalue import compose, scalar_text
from lockgroove.core.model.amounts import format_amount, parse_amount
from lockgroove.core.model.enums import EXPECTATION, TRY_NOTES, Reason, Via
from lockgroove.core.model.errors import UnreadableError
from lockgroove.core.model.journal import Expect, Stamp
from lockgroove.core.model.permits import TryReport
from lockgroove.core.model.tokens import Keyring
from lockgroove.core.policy.compiled import Policy
from lockgroove.wire import notes, ways_back
from lockgroove.wire.causes import IN_PAYLOAD, MOST_CAUSES, CauseReader, Causes
from lockgroove.wire.cloudevents import ParsedRecord
from lockgroove.wire.destinations import Destinations
from lockgroove.wire.elements import place_of
from lockgroove.wire.faults import NOT_THE_RECORDS_FAULT, class_of, if_possible
from lockgroove.wire.reading import MESSAGE_LIMIT, RecordReader
from lockgroove.wire.records import BATCH_TOKEN_HEADER, RawRecord, Record
from lockgroove.wire.registry_payloads import Schemas

_EXPECT_RULE = "it needs an `id`, and the `wiring` of a source that has `join_id_from`"
_CAUSES_RULE = f"it carries more than {MOST_CAUSES} lineage tokens"


class Stamped(NamedTuple):
    home: int
    """The journal partition."""
    stamp: Stamp
    record: Record
    arrival: Arrival | None = None
    """Set where the join decides its cause."""

    def with_fault(self, fault: UnreadableError | None) -> "Stamped":
        """A record that was not carried stays `too-large`."""
        if fault is None or self.stamp.fault is Reason.TOO_LARGE:
            return self
        return self._replace(stamp=replace(self.stamp, fault=fault.reason, detail=fault.detail))


class _Findings(NamedTuple):
    """What a record's content comes to."""

    fingerprint: bytes
    subject: bytes
    """Masked."""
    via: Via | None
    causes: Causes
    tokens: str | None
    cost: str | None
    """None for a report that is not valid."""
    fault: Reason | None
    detail: str
    expects: tuple[Expect, ...] = ()
    probes: tuple[bytes, ...] = ()
    report: TryReport | None = None
    account: str | None = None


class Stamper:
    def __init__(
        self,
        policy: Policy,
        number: int,
        keyring: Keyring,
        message_limit: int = MESSAGE_LIMIT,
        schemas: Schemas | None = None,
        destinations: Destinations | None = None,
    ) -> None:
        self.policy = policy
        self.number = number
        self._keyring = keyring
        self._causes = CauseReader(policy, keyring)
        self._several = policy.version.has_several_causes
        self._choose = self._causes.newest if policy.version.joins_by_value else None
        self._notes = policy.version.notes
        self._try_notes = self._notes & TRY_NOTES
        self._account_paths = {
            name: compile_paths([wiring.account_from])
            for name, wiring in policy.topology.wirings.items()
            if wiring.account_from
        }
        self._meeting = ways_back.JoinKeys(policy.topology, keyring, policy.version)
        self._reader = RecordReader(policy, message_limit, schemas, destinations)
        self.meter = self._reader.meter

    def stamp_each(self, raw: RawRecord, wiring: str) -> list[tuple[RawRecord, Stamped]]:
        """The stamp of each element of a batch, or else that of the whole record."""
        elements = None
        with if_possible():
            elements = self._reader.elements(raw, wiring)
        if not elements:
            return [(raw, self.stamp(raw, wiring))]
        return [
            (one, self.stamp(one, wiring, is_unpacked=True).with_fault(fault))
            for one, fault in elements
        ]

    def stamp(self, raw: RawRecord, wiring: str, *, is_unpacked: bool = False) -> Stamped:
        """Whatever the record holds, it gets a stamp.

        `is_unpacked` is for a payload that has been through `decode` and `split` already.
        """
        try:
            return self.stamp_or_raise(raw, wiring, is_unpacked=is_unpacked)
        except NOT_THE_RECORDS_FAULT:
            raise
        except Exception as error:
            return self.salvage(raw, wiring, error, is_unpacked=is_unpacked)

    def stamp_or_raise(
        self, raw: RawRecord, wiring: str, reserved: int = 0, *, is_unpacked: bool = False
    ) -> Stamped:
        """`reserved` is the size of whatever else must fit in one message with the record."""
        settings = self.policy.wiring(wiring)
        reading, record = self._reader.read(raw, wiring, settings, reserved, is_unpacked)
        if reading.failure:
            raise reading.failure
        attributes, payload = reading.attributes, reading.payload
        type = record.type or ""
        normaliser = self.policy.for_type(type).normaliser

        token, via, joins = attributes.get("lineagetoken"), None, settings.needs_joining
        if joins or settings.token_header or (token and settings.kind == "source"):
            payload, token, via = ways_back.find_token(
                settings, raw, payload, token, several=self._several, choose=self._choose
            )
            if is_unpacked and not token and (around := record.header(BATCH_TOKEN_HEADER)):
                token, via = around.decode(), Via.FIELD if settings.token_from else Via.TEXT
        causes = self._causes.read(token, via, raw.time)

        # These read the payload before the normaliser changes it.
        fault, detail, expects = self._examine(reading, record, payload)
        if causes.are_too_many and not fault:
            fault, detail = Reason.BAD_ATTRIBUTE, _CAUSES_RULE
        probes = self._meeting.probes(wiring, type, record.subject, payload) if joins else ()
        report, account = None, self._account_in(wiring, payload)
        if self._try_notes and ("tryid" in attributes or type in self._try_notes):
            try:
                report = notes.read_report(attributes, payload)
            except UnreadableError as error:
                fault, detail = (fault, detail) if fault else (error.reason, error.detail)
                report = notes.unreadable_request(attributes)
        found = _Findings(
            xxh3_128_digest(raw.value or b"") if record.digest else normaliser.fingerprint(payload),
            normaliser.mask_subject(record.subject).encode() if record.subject else b"",
            via,
            causes,
            _report(attributes.get("spenttokens")),
            _report(attributes.get("spentcost")),
            fault,
            detail,
            expects,
            probes,
            report,
            account,
        )
        return self._assemble(raw, wiring, record, found, "badreport" in attributes)

    def salvage(
        self, raw: RawRecord, wiring: str, error: Exception, *, is_unpacked: bool = False
    ) -> Stamped:
        """The stamp of a record that raised `error`.

        Any step may fail again, so each is tried on its own. The type keeps a page a page, the
        token keeps it in its lineage, and what it spent is still charged.
        """
        settings = self.policy.wiring(wiring)
        reading, record = self._reader.read(raw, wiring, settings, 0, is_unpacked)
        attributes, causes = reading.attributes, Causes()
        tokens = cost = report = account = None
        subject = (record.subject or "").encode()
        _, token, via = ways_back.salvage_token(
            settings, raw, reading.payload, attributes.get("lineagetoken"), several=self._several
        )
        with if_possible():
            causes = self._causes.read(token, via, raw.time)
        with if_possible():
            normaliser = self.policy.for_type(record.type or "").normaliser
            subject = normaliser.mask_subject(record.subject).encode() if record.subject else b""
        with if_possible():
            tokens = _report(attributes.get("spenttokens"))
        with if_possible():
            cost = _report(attributes.get("spentcost"))
        with if_possible():
            report = notes.read_report(attributes, None) if self._try_notes else None
        with if_possible():
            account = self._account_in(wiring, reading.payload)
        found = _Findings(
            xxh3_128_digest(raw.value or b""),
            subject,
            via,
            causes,
            tokens,
            cost,
            self.policy.version.unexpected_fault,
            class_of(error),
            report=report,
            account=account,
        )
        return self._assemble(raw, wiring, record, found, "badreport" in attributes)

    def _account_in(self, wiring: str, payload: Any) -> str | None:
        path = self._account_paths.get(wiring)
        return compose(scalar_text(path.first(payload)) or "") if path else None

    def _assemble(
        self, raw: RawRecord, wiring: str, record: Record, found: _Findings, bad_report: bool
    ) -> Stamped:
        policy, keyed = self.policy, self._keyring.hash
        settings, type = policy.wiring(wiring), record.type or ""
        fingerprint, subject, via, (signed, cause, token_fault, links, _), tokens, cost = found[:6]
        # A tombstone says nothing but its key, so without that any two would be the same data.
        is_tombstone = settings.deliver_to and raw.value is None and not subject
        about = raw.key or b"" if is_tombstone else subject
        joins, key = settings.needs_joining, keyed(type.encode(), about, fingerprint)
        origin = [(record.source or "").encode(), (record.id or "").encode()]
        if settings.deliver_to:  # Its consumers keep state by key, so a copy for another is news.
            origin.append(raw.key or b"")
        scope = (settings.renamed_from[0] if settings.renamed_from else wiring).encode()
        account = None
        if name := settings.account or found.account:
            account = keyed(b"account", name.encode(errors="surrogatepass"))
        elif settings.account_from:  # Leaving the account out must not be a way past its cap.
            account = keyed(b"no account", scope)
        # A try's notes state totals, so they need no memory of resends.
        has_identity = record.id and type not in self._try_notes
        stamp = Stamp(
            wiring=wiring,
            type=type,
            time=raw.time,
            policy=self.number,
            fingerprint=fingerprint,
            key=key,
            subject=keyed(scope, subject) if record.subject else b"",
            identity=keyed(scope, *origin, key, signed) if has_identity else b"",
            cause=cause,
            fault=found.fault,
            detail=found.detail,
            token_fault=token_fault,
            spent_tokens=tokens or "0",
            spent_cost=cost or "0",
            bad_report=tokens is None or cost is None or bad_report,
            via=via if cause and settings.kind == "source" else None,
            expects=found.expects,
            links=links,
            size=len(raw.value or b"") if policy.counts_bytes else 0,
            account=account,
            report=found.report,
            lacks_account=bool(account) and not name,
        )
        if cause and not joins:
            return Stamped(cause.home, stamp, record)
        by_subject = settings.subject_limit is not None and record.subject is not None
        if account:
            spread = int.from_bytes(account)
        elif by_subject:
            spread = xxh3_64_intdigest(subject)
        elif settings.keeps_order and (raw.key or not record.id):
            # One home keeps their order for nothing. A resend has the same key, so it meets them.
            spread = xxh3_64_intdigest(raw.topic.encode()) + raw.partition
        else:
            spread = xxh3_64_intdigest(_routing(raw, record))
        partition = spread % policy.topology.partitions
        if not joins:
            return Stamped(partition, stamp, record)
        kind = keyed(type.encode(), subject)
        # A token around a batch serves each of its elements once.
        is_shared = settings.split and record.header(BATCH_TOKEN_HEADER)
        place = [b"%d" % place_of(record).number] if is_shared else []
        arrival = Arrival(
            wiring=wiring,
            time=raw.time,
            home=partition,
            link=Link(cause, stamp.via),
            single_use=keyed(scope, kind, signed, *place) if via in IN_PAYLOAD else b"",
            kind=kind,
            identity=stamp.identity,
            probes=found.probes,
            wait=settings.join_wait,
            within=settings.join_within,
            remember=policy.topology.retention,
            urgent=policy.for_type(type).rules.must_deliver,
        )
        return Stamped(cause.home if cause else partition, stamp, record, arrival)

    def _examine(
        self, reading: ParsedRecord, record: Record, payload: Any
    ) -> tuple[Reason | None, str, tuple[Expect, ...]]:
        """The record's fault and its detail, and what it leads us to expect."""
        if reading.fault:
            return reading.fault.reason, reading.fault.detail, ()
        type, meeting = record.type or "", self._meeting
        if type == EXPECTATION:
            expect = meeting.expected_id(payload)
            return (None, "", (expect,)) if expect else (Reason.BAD_ATTRIBUTE, _EXPECT_RULE, ())
        if type in self._notes:
            return *notes.read_note(record, payload, self.policy.version), ()
        echoes = meeting.expected_echoes(type, record.subject, payload) if meeting.echoes else ()
        return None, "", echoes


def _routing(raw: RawRecord, record: Record) -> bytes:
    if raw.key:
        return raw.key
    if record.subject:
        return record.subject.encode()
    if record.id:
        return f"{record.source or ''} {record.id}".encode()
    # With nothing to tell them apart, one raw partition's records stay together and in order.
    return f"{raw.topic} {raw.partition}".encode()


def _report(text: str | None) -> str | None:
    if text is None:
        return "0"
    amount = parse_amount(text)
    return None if amount is None else format_amount(amount)
