"""Stamping: from a raw record to what the journal holds of it. It reads no clock."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from lockgroove.core.correlation.joins import Arrival, Link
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
from lockgroove.wire.homes import spread
from lockgroove.wire.reading import MESSAGE_LIMIT, RecordReader
from lockgroove.wire.records import BATCH_TOKEN_HEADER, RawRecord, Record
from lockgroove.wire.registry_payloads import Schemas
from lockgroove.wire.wiring_facts import WiringFacts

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


class _Findings(Struct, frozen=True, gc=False):
    """What a record's content comes to."""

    fingerprint: bytes
    subject: bytes
    """Masked."""
    via: Via | None
    causes: Causes
    tokens: str | None
    cost: str | None
    """None for a report that is not valid."""
    says_bad_report: bool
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
        # Bounded, as a grant may name any wiring.
        self._facts_of = lru_cache(4096)(partial(WiringFacts.of, policy))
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

    def stamp_together(self, raws: Sequence[RawRecord], wiring: str) -> list[Stamped]:
        """The same as `stamp` for each, step by step, with all their payloads parsed at once."""
        facts, read = self._facts_of(wiring), self._reader.read
        with if_possible():
            readings = [read(raw, wiring, facts.settings) for raw in raws]
            found = [self._find(raw, facts, *one) for raw, one in zip(raws, readings, strict=True)]
            return [
                self._assemble(raw, facts, record, findings)
                for raw, (_, record), findings in zip(raws, readings, found, strict=True)
            ]
        return [self.stamp(raw, wiring) for raw in raws]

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
        facts = self._facts_of(wiring)
        reading, record = self._reader.read(raw, wiring, facts.settings, reserved, is_unpacked)
        found = self._find(raw, facts, reading, record, is_unpacked)
        return self._assemble(raw, facts, record, found)

    def salvage(
        self, raw: RawRecord, wiring: str, error: Exception, *, is_unpacked: bool = False
    ) -> Stamped:
        """The stamp of a record that raised `error`.

        Any step may fail again, so each is tried on its own. The type keeps a page a page, the
        token keeps it in its lineage, and what it spent is still charged.
        """
        facts = self._facts_of(wiring)
        settings = facts.settings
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
            account = facts.account_in(reading.payload)
        found = _Findings(
            xxh3_128_digest(raw.value or b""),
            subject,
            via,
            causes,
            tokens,
            cost,
            "badreport" in attributes,
            self.policy.version.unexpected_fault,
            class_of(error),
            report=report,
            account=account,
        )
        return self._assemble(raw, facts, record, found)

    def _find(
        self,
        raw: RawRecord,
        facts: WiringFacts,
        reading: ParsedRecord,
        record: Record,
        is_unpacked: bool = False,
    ) -> _Findings:
        if reading.failure:
            raise reading.failure
        attributes, payload = reading.attributes, reading.payload
        type, settings = record.type or "", facts.settings
        normaliser = self.policy.for_type(type).normaliser

        token, via = attributes.get("lineagetoken"), None
        if facts.seeks_token or (token and facts.is_source):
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
        probes = (
            self._meeting.probes(facts.name, type, record.subject, payload) if facts.joins else ()
        )
        report, account = None, facts.account_in(payload) if facts.has_accounts else None
        if self._try_notes and ("tryid" in attributes or type in self._try_notes):
            try:
                report = notes.read_report(attributes, payload)
            except UnreadableError as error:
                fault, detail = (fault, detail) if fault else (error.reason, error.detail)
                report = notes.unreadable_request(attributes)
        tokens, cost = _report(attributes.get("spenttokens")), _report(attributes.get("spentcost"))
        return _Findings(
            xxh3_128_digest(raw.value or b"") if record.digest else normaliser.fingerprint(payload),
            normaliser.mask_subject(record.subject).encode() if record.subject else b"",
            via,
            causes,
            tokens,
            cost,
            "badreport" in attributes,
            fault,
            detail,
            expects,
            probes,
            report,
            account,
        )

    def _assemble(
        self, raw: RawRecord, facts: WiringFacts, record: Record, found: _Findings
    ) -> Stamped:
        keyed, type, scope = self._keyring.hash, record.type or "", facts.scope
        subject, causes = found.subject, found.causes
        # A tombstone says nothing but its key, so without that any two would be the same data.
        is_tombstone = facts.has_destination and raw.value is None and not subject
        key = keyed(type.encode(), raw.key or b"" if is_tombstone else subject, found.fingerprint)
        identity = b""
        # A try's notes state totals, so they need no memory of resends.
        if record.id and type not in self._try_notes:
            origin = [(record.source or "").encode(), record.id.encode()]
            if facts.has_destination:  # Consumers keep state by key, so another key is news.
                origin.append(raw.key or b"")
            identity = keyed(scope, *origin, key, causes.token)
        # Python passes more than 15 keywords through a dict, so the rarer fields are set apart.
        stamp = Stamp(
            wiring=facts.name,
            type=type,
            time=raw.time,
            policy=self.number,
            fingerprint=found.fingerprint,
            key=key,
            subject=keyed(scope, subject) if record.subject else b"",
            identity=identity,
            cause=causes.parent,
            spent_tokens=found.tokens or "0",
            spent_cost=found.cost or "0",
            via=found.via if causes.parent and facts.is_source else None,
            size=len(raw.value or b"") if self.policy.counts_bytes else 0,
            report=found.report,
        )
        is_bad_report = found.tokens is None or found.cost is None or found.says_bad_report
        is_remarked = found.fault or found.detail or is_bad_report or causes.fault
        if is_remarked or found.expects or causes.links:
            stamp = replace(
                stamp,
                fault=found.fault,
                detail=found.detail,
                bad_report=is_bad_report,
                expects=found.expects,
                token_fault=causes.fault,
                links=causes.links,
            )
        if facts.has_accounts:
            stamp = self._with_account(stamp, facts, facts.settings.account or found.account)
        if causes.parent and not facts.joins:
            return Stamped(causes.parent.home, stamp, record)
        home = spread(raw, facts.settings, record, stamp, subject) % self.policy.topology.partitions
        if not facts.joins:
            return Stamped(home, stamp, record)
        arrival = self._arrival(facts, record, stamp, found, home)
        return Stamped(causes.parent.home if causes.parent else home, stamp, record, arrival)

    def _with_account(self, stamp: Stamp, facts: WiringFacts, name: str | None) -> Stamp:
        keyed = self._keyring.hash
        if name:
            return replace(stamp, account=keyed(b"account", name.encode(errors="surrogatepass")))
        # Leaving the account out must not be a way past its cap.
        return replace(stamp, account=keyed(b"no account", facts.scope), lacks_account=True)

    def _arrival(
        self, facts: WiringFacts, record: Record, stamp: Stamp, found: _Findings, home: int
    ) -> Arrival:
        keyed, settings = self._keyring.hash, facts.settings
        kind = keyed(stamp.type.encode(), found.subject)
        # A token around a batch serves each of its elements once.
        is_shared = settings.split and record.header(BATCH_TOKEN_HEADER)
        place = [b"%d" % place_of(record).number] if is_shared else []
        is_single_use = found.via in IN_PAYLOAD
        return Arrival(
            wiring=facts.name,
            time=stamp.time,
            home=home,
            link=Link(stamp.cause, stamp.via),
            single_use=keyed(facts.scope, kind, found.causes.token, *place)
            if is_single_use
            else b"",
            kind=kind,
            identity=stamp.identity,
            probes=found.probes,
            wait=settings.join_wait,
            within=settings.join_within,
            remember=self.policy.topology.retention,
            urgent=self.policy.for_type(stamp.type).rules.must_deliver,
        )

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


def _report(text: str | None) -> str | None:
    if text is None:
        return "0"
    amount = parse_amount(text)
    return None if amount is None else format_amount(amount)
