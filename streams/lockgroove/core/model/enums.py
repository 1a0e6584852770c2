"""The words that leave the process: verdicts, reasons and kinds of alarm. Each has one meaning."""

from enum import StrEnum


class Ruling(StrEnum):
    """Where an event ends. Each value is also the suffix of a topic."""

    DELIVERED = "delivered"
    SUPPRESSED = "suppressed-loop"
    EXHAUSTED = "budget-exhausted"
    REJECTED = "rejected"


class Reason(StrEnum):
    """Why an event was refused, or would have been."""

    LOOP = "loop"
    KILL_SWITCH = "kill-switch"

    REPEATS = "repeats"
    DEPTH = "depth"
    ROUNDS = "rounds"
    EVENTS = "events"
    TOKENS = "tokens"
    COST = "cost"
    SUBJECT_LIMIT = "subject-limit"
    RATE = "rate"
    AGE = "age"
    BYTES = "bytes"
    ACCOUNT = "account"
    CANCELLED = "cancelled"

    NOT_ACCEPTED = "not-accepted"
    ATTEMPT_CLOSED = "attempt-closed"
    NOT_CLAIMED = "not-claimed"
    NOT_GRANTED = "not-granted"

    DUPLICATE = "duplicate"
    MISSING_CAUSE = "missing-cause"
    BAD_TOKEN = "bad-token"
    EXPIRED_CAUSE = "expired-cause"
    LATE_CAUSE = "late-cause"
    CAUSE_NOT_CONSUMED = "cause-not-consumed"
    UNKNOWN_WIRING = "unknown-wiring"
    HANDLER_FAILED = "handler-failed"
    BAD_CLAIM = "bad-claim"

    COOLDOWN = "cooldown"
    MAX_ATTEMPTS = "max-attempts"
    IN_FLIGHT = "in-flight"
    MISSING_TYPE = "missing-type"
    BAD_JSON = "bad-json"
    BAD_UTF8 = "bad-utf8"
    BAD_ATTRIBUTE = "bad-attribute"
    BAD_CLOUDEVENT = "bad-cloudevent"
    REPEATED_HEADER = "repeated-header"
    BAD_AVRO = "bad-avro"
    BAD_BASE64 = "bad-base64"
    BAD_GZIP = "bad-gzip"
    BAD_FORM = "bad-form"
    BAD_XML = "bad-xml"
    BAD_MIME = "bad-mime"
    BAD_PROTOBUF = "bad-protobuf"
    BAD_BATCH = "bad-batch"
    EMPTY_BATCH = "empty-batch"
    UNKNOWN_SCHEMA = "unknown-schema"
    TOO_DEEP = "too-deep"
    TOO_LARGE = "too-large"
    UNREADABLE = "unreadable"


BUDGETS = (
    Reason.REPEATS,
    Reason.DEPTH,
    Reason.ROUNDS,
    Reason.EVENTS,
    Reason.TOKENS,
    Reason.COST,
    Reason.AGE,
    Reason.BYTES,
    Reason.ACCOUNT,
    Reason.SUBJECT_LIMIT,
    Reason.RATE,
)
"""The budgets, in the order in which they are tested."""

UNOPENED = (
    *(Reason.BAD_JSON, Reason.BAD_UTF8, Reason.BAD_AVRO, Reason.UNKNOWN_SCHEMA, Reason.TOO_DEEP),
    *(Reason.BAD_BASE64, Reason.BAD_GZIP, Reason.BAD_FORM, Reason.BAD_XML, Reason.BAD_MIME),
    *(Reason.BAD_PROTOBUF, Reason.BAD_BATCH, Reason.EMPTY_BATCH, Reason.TOO_LARGE),
)
"""The reasons of a record whose payload could not be read, decoded or split."""

HALTS = (Reason.CANCELLED, Reason.TOKENS, Reason.COST, Reason.AGE, Reason.ACCOUNT)
"""The reasons for which a handler is not called, as its call could only waste more."""
ENDS_A_CALL = (*HALTS, Reason.REPEATS)
"""The budgets that can cut a call short."""

_OUTSIDE_A_GRANT = (
    Reason.NOT_ACCEPTED,
    Reason.ATTEMPT_CLOSED,
    Reason.NOT_CLAIMED,
    Reason.NOT_GRANTED,
)

RULING_FOR: dict[Reason, Ruling] = (
    dict.fromkeys(Reason, Ruling.REJECTED)
    | dict.fromkeys(BUDGETS + HALTS + _OUTSIDE_A_GRANT, Ruling.EXHAUSTED)
    | dict.fromkeys((Reason.LOOP, Reason.KILL_SWITCH), Ruling.SUPPRESSED)
)


class Waiver(StrEnum):
    """What let an event through that a rule would have refused."""

    MUST_DELIVER = "must-deliver"
    OBSERVE = "observe"


class Via(StrEnum):
    """How a source's event found its way back into a lineage."""

    HEADER = "header"
    BAGGAGE = "baggage"
    FIELD = "field"
    TEXT = "text"
    ID = "id"
    ECHO = "echo"


class AlarmKind(StrEnum):
    LOOP = "loop"
    EXHAUSTION = "exhaustion"
    NEAR_BUDGET = "near-budget"
    PACING = "pacing"
    REJECTION = "rejection"
    IGNORED = "ignored"
    TRIP = "trip"
    RECOVERY = "recovery"
    INPUT = "input"
    REHASH = "rehash"


class Severity(StrEnum):
    INFO = "info"
    WARNING = "warning"
    CRITICAL = "critical"


SILENT_CALL = "lockgroove.call"
"""The type of a runtime's note that a call spent something and emitted nothing."""

FAILED_CALL = "lockgroove.failure"
"""The type of a runtime's note that a handler failed on every try."""

LOOP_IN_CALL = "lockgroove.loop"
"""The type of a runtime's note that the steps inside a call made a loop."""

SKIPPED_CALL = "lockgroove.skip"
"""The type of a runtime's note that it did not call its handler, for one of SKIPS or HALTS."""
SKIPS = (Reason.COOLDOWN, Reason.MAX_ATTEMPTS, Reason.IN_FLIGHT)
EXPECTATION = "lockgroove.expect"
"""The type of a runtime's note of an id that an outside service returned."""
CLAIM = "lockgroove.claim"
"""The type of a runtime's note that it would make the one call of a recovery attempt."""

RESERVATION = "lockgroove.reserve"
"""The type of a runtime's note that asks for a permit to spend."""
SPENDING = "lockgroove.spend"
"""The type of a runtime's note of what a try has spent so far."""

TRY_NOTES = frozenset({RESERVATION, SPENDING})
FIRST_NOTES = frozenset({SILENT_CALL, FAILED_CALL, SKIPPED_CALL, EXPECTATION, CLAIM})
"""Those of deployment version 1."""
NOTES = FIRST_NOTES | TRY_NOTES | {LOOP_IN_CALL}
ABOUT_A_CALL = (FAILED_CALL, SKIPPED_CALL, LOOP_IN_CALL)
"""The notes whose refusal stands for a call. Recovering one gives the handler its event again."""

BAD_REPORT = "bad-report"
"""The reason of an alarm for spending that is not a number, and so counts as 0."""
NO_ACCOUNT = "missing-account"
"""The reason of an alarm for a root that has nothing at its wiring's `account_from`."""
NO_SUBJECT = "missing-subject"
"""The reason of an alarm for an event that its wiring's `subject_limit` cannot count."""
UNMET_ECHO = "unmet-echo"
"""The reason of an alarm for an `echoes` rule whose expectations keep running out."""
