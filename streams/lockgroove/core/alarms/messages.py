"""The sentences of alarms. They are put together from names and counts alone."""

from collections.abc import Sequence
from decimal import Decimal

from lockgroove.core.alarms import deliveries, inputs
from lockgroove.core.model.alarm import Alarm, Convergence, Mark
from lockgroove.core.model.enums import (
    ABOUT_A_CALL,
    BAD_REPORT,
    EXPECTATION,
    LOOP_IN_CALL,
    NO_ACCOUNT,
    NO_SUBJECT,
    RESERVATION,
    SILENT_CALL,
    SKIPS,
    SPENDING,
    UNMET_ECHO,
    AlarmKind,
    Reason,
    Severity,
    Waiver,
)
from lockgroove.core.model.turns import NO_PROSE, STALE_TURNS
from lockgroove.core.model.verdict import Evidence, Signal, Spending

_WAIVED = {
    None: "",
    Waiver.MUST_DELIVER: " The event was still delivered, because its type is must-deliver.",
    Waiver.OBSERVE: " The event was still delivered, because the wiring is in observe mode.",
}
_TRENDS = {
    "converging": "changed less and less",
    "steady": "changed at a steady pace",
    "swinging": "swung back and forth",
    "diverging": "changed more and more",
    "unchanged": "had the same payload",
}
_NOISE = {
    Mark.CLOCK: "clocks",
    Mark.REQUEST_ID: "request ids",
    Mark.FRESH_ID: "ids that are new on every lap",
}
_ADVICE = {
    AlarmKind.LOOP: (
        "Stop the handler from emitting data that has not changed. If the repeat is intended, "
        'declare `repeats` on the type, or set rule = "stall" or "relay" on the wiring.'
    ),
    AlarmKind.EXHAUSTION: (
        "What the budget refuses is in budget-exhausted. To correct and retry it, see "
        "`lockgroove recover`."
    ),
    AlarmKind.NEAR_BUDGET: (
        "If this work is legitimate, raise the limit now. Raising it after the budget is "
        "exhausted does not reopen the lineage."
    ),
    AlarmKind.PACING: (
        "Events are delayed, and none is refused while the delay stays under `max_delay`."
    ),
    AlarmKind.REJECTION: "The record is in the rejected topic. Fix its producer.",
    AlarmKind.IGNORED: "Fix the producer.",
    AlarmKind.RECOVERY: "The corrected payload is kept. Another attempt needs a new grant.",
    AlarmKind.REHASH: (
        "This is a guess from the words, so nothing was refused. Read the last turns with "
        "`lockgroove why --data`, and if they are going nowhere, cancel the lineage."
    ),
    AlarmKind.TRIP: (
        "The wiring's output is being parked. Fix the loop, then resume the wiring. Events that "
        "were cut before the trip stay suppressed; if the loop was false, `lockgroove recover "
        "release` releases those."
    ),
}
_LOOP_IN_CALL = (
    "Find out why the agent repeats itself; `lockgroove recover` then gives the handler one more "
    "attempt. If the repeat is intended, as in polling, declare `repeats` on the step's type."
)
_NOTHING_EMITTED = (
    "A call spent this without emitting a new event, so the budget had refused nothing yet. "
    "Whatever it refuses from now on is in budget-exhausted."
)
_TOPIC_FIXES = inputs.FIXES | deliveries.FIXES
_ROUTINE = (
    Reason.CANCELLED,
    Reason.DUPLICATE,
    Reason.COOLDOWN,
    Reason.MAX_ATTEMPTS,
    Reason.EMPTY_BATCH,
)
_COPY_THE_TOKEN = (
    "Copy the `ce_lineagetoken` header, unchanged, from the consumed event to each event it "
    'causes, or set token_header = "baggage" on a wiring that runs under OpenTelemetry.'
)
_ADVICE_BY_REASON: dict[str, str] = {
    Reason.MISSING_CAUSE: _COPY_THE_TOKEN,
    Reason.BAD_TOKEN: _COPY_THE_TOKEN,
    Reason.CAUSE_NOT_CONSUMED: (
        "The wiring reacted to an event type that it does not declare. Add that type to its "
        "`consumes`, or stop reacting to it."
    ),
    Reason.DUPLICATE: (
        "Duplicate sends are harmless, and are normal after a restart. If these are new events, "
        "their ids are not unique: an id must name the event, and not the thing that it is about."
    ),
    Reason.HANDLER_FAILED: (
        "The error is in the rejected topic. Once it is fixed, `lockgroove recover grant` gives "
        "the handler one more attempt at the event."
    ),
    Reason.LATE_CAUSE: (
        "The event started a new lineage, with a fresh budget. If such answers take that long, "
        "raise the source's `join_within`, or send them with `source.send(cause=token)`."
    ),
    NO_ACCOUNT: (
        "Nothing is at the wiring's `account_from`. All such lineages of this wiring share one "
        "account. Fix the path or the producer."
    ),
    NO_SUBJECT: (
        "Such events pass however many there are. Give `subject_from` a list of paths, and end it "
        "with one that every event has. If the payload is encoded, check `decode`."
    ),
    UNMET_ECHO: (
        "A loop through that service would not be seen. Compare its paths with real events, "
        "and check `within` or `join_within`. If echoes come encoded or in batches, check "
        "`decode` and `split`."
    ),
    Reason.EMPTY_BATCH: "No handler was called, and nothing was lost.",
    Reason.BAD_BATCH: "The whole batch is in the rejected topic. Send it again in smaller parts.",
    NO_PROSE: (
        "The conversation cannot be checked for going in circles. Point `prose` at text that the "
        "type does not ignore, and that has under 16,000 characters."
    ),
    Reason.CANCELLED: "Nothing more happens in it but pages, and no grant can reopen it.",
    Reason.COOLDOWN: (
        "The event's subject is still in its cooldown. The skip is recorded in the rejected topic."
    ),
    Reason.MAX_ATTEMPTS: (
        "The event's subject has reached `max_attempts`. The skip is recorded in the rejected "
        "topic."
    ),
    Reason.IN_FLIGHT: (
        "An earlier call for the same subject has not finished; see `lockgroove loop show --kafka`."
    ),
    Reason.UNREADABLE: (
        "This is a bug in Lockgroove, and the producer may have done nothing wrong. Please report "
        "it, with the error's class and a record that shows it. Other records are not affected."
    ),
    BAD_REPORT: "Report tokens and cost as finite numbers that are not negative.",
}


def is_about_a_topic(signal: Signal) -> bool:
    """By its reason, as version 1 has no kind of alarm for it."""
    return signal.reason in _TOPIC_FIXES


def severity(signal: Signal) -> Severity:
    if signal.kind is AlarmKind.TRIP or is_about_a_topic(signal):
        return Severity.CRITICAL
    if signal.kind is AlarmKind.PACING or signal.reason in _ROUTINE:
        return Severity.INFO
    return Severity.WARNING


def summary(signal: Signal, count: int) -> str:
    who = f"{signal.wiring} (owner: {signal.owner})"
    detail = f" ({signal.detail})" if signal.detail else ""
    waived: str | None = _WAIVED[signal.waived_by]
    match AlarmKind.INPUT if is_about_a_topic(signal) else signal.kind:
        case AlarmKind.INPUT:
            said = f"{who}: {signal.detail}."
        case AlarmKind.LOOP if signal.type == LOOP_IN_CALL:
            said = f"{who} went round a loop inside one call, with the steps {signal.detail}."
            waived = (
                signal.waived_by and " The call went on, because the wiring is in observe mode."
            )
        case AlarmKind.REHASH:
            said = (
                f"{who}: this conversation may be going in circles. Its last {STALE_TURNS} turns "
                f"of {signal.type} said nothing new."
            )
        case AlarmKind.LOOP:
            said = f"{who} closed a loop: {signal.type} came back through {ring(signal.cycle)}."
        case AlarmKind.EXHAUSTION if signal.reason == Reason.CANCELLED:
            said = f"{who} started a lineage that {signal.detail} has cancelled."
        case AlarmKind.EXHAUSTION:
            found = signal.evidence
            is_request = found and found.type == RESERVATION and signal.reason != Reason.AGE
            did = "asked to reserve more than is left of" if is_request else "exceeded"
            usage = f" ({figures(found)})" if found and found.limit else ""
            said = f"{who} {did} the {signal.reason} budget{usage}."
        case AlarmKind.NEAR_BUDGET:
            said = f"{who} took a lineage past 80% of the {signal.reason} budget{detail}."
        case AlarmKind.PACING:
            said = f"{who} is being paced, because a lineage is over its rate limit."
        case AlarmKind.REJECTION if signal.reason in SKIPS:
            said = f"{who} skipped an event: {signal.reason}."
        case AlarmKind.REJECTION if signal.reason == Reason.HANDLER_FAILED:
            said = f"{who} had a handler call that failed{detail}."
        case AlarmKind.REJECTION:
            said = f"{who} sent a record that cannot be accepted: {signal.reason}{detail}."
        case AlarmKind.IGNORED if signal.reason == NO_ACCOUNT:
            said = f"{who} sent an event that names no account."
        case AlarmKind.IGNORED if signal.reason == NO_SUBJECT:
            said = f"{who} sent {signal.type} with no subject, so `subject_limit` did not apply."
        case AlarmKind.IGNORED if signal.reason == UNMET_ECHO:
            said = f"{who} has a way back that nothing comes back by{detail}."
        case AlarmKind.IGNORED if signal.reason == NO_PROSE:
            said = f"{who} sends {signal.type} with no text to read at its `prose`."
        case AlarmKind.IGNORED if signal.reason == Reason.LATE_CAUSE:
            said = f"{who} sent a token back after `join_within`, so it was ignored."
        case AlarmKind.IGNORED:
            what = "spending that counts as 0" if signal.reason == BAD_REPORT else "a token"
            said = f"{who} sent {what}, which was ignored: {signal.reason}."
        case AlarmKind.RECOVERY if signal.reason == Reason.NOT_GRANTED:
            said = (
                f"{who} was refused, because grant {signal.detail} does not allow it to continue."
            )
        case AlarmKind.RECOVERY:
            said = f"{who} had a recovery attempt that ended as {signal.reason}."
        case AlarmKind.TRIP:
            said = f"{who} is stopped: its kill switch tripped{detail}."
    times = f" This has happened {count:,} times." if count > 1 else ""
    return said + (waived or "") + times


def advice(signal: Signal) -> str:
    if is_about_a_topic(signal):
        return _TOPIC_FIXES[signal.reason]
    if signal.kind is AlarmKind.LOOP and signal.type == LOOP_IN_CALL:
        return _LOOP_IN_CALL
    # Version 1 has no `unreadable`. It borrows a reason whose own details are sentences.
    if signal.reason == Reason.BAD_ATTRIBUTE and signal.detail.isidentifier():
        return _ADVICE_BY_REASON[Reason.UNREADABLE]
    if signal.kind is AlarmKind.EXHAUSTION and signal.waived_by:
        return "Nothing was refused this time. Check what is using up the lineage's budget."
    if signal.evidence and signal.evidence.type == RESERVATION:
        return (
            "Unless the handler caught `BudgetExhausted`, the call is in budget-exhausted. To "
            "retry it, see `lockgroove recover`."
        )
    if signal.kind is AlarmKind.EXHAUSTION and _is_about_a_note(signal):
        return _NOTHING_EMITTED
    if signal.kind is AlarmKind.EXHAUSTION and signal.reason == Reason.RATE:
        return f"It would have waited longer than `max_delay` for its turn. {_ADVICE[signal.kind]}"
    if signal.kind is AlarmKind.REJECTION and signal.waived_by:
        return _ADVICE_BY_REASON.get(signal.reason, _ADVICE[AlarmKind.IGNORED])
    return _ADVICE_BY_REASON.get(signal.reason, _ADVICE[signal.kind])


def command(signal: Signal) -> str:
    if is_about_a_topic(signal):
        return "lockgroove input list" if signal.reason in inputs.FIXES else "lockgroove doctor"
    if signal.kind is AlarmKind.TRIP:
        return resume_command(signal.wiring)
    if signal.kind is AlarmKind.RECOVERY:
        return f"lockgroove recover status {signal.detail}"
    if signal.kind is AlarmKind.REHASH:
        return f"lockgroove cancel {signal.event} --reason 'going in circles'"
    return f"lockgroove why {signal.event}"


def resume_command(wiring: str) -> str:
    return f"lockgroove wiring resume {wiring} --release"


def is_only_a_reservation(found: Evidence) -> bool:
    """Whether the spending was within the limit, and a request for more did not fit."""
    spent = _spent(found)
    is_a_request = found.type in (RESERVATION, *ABOUT_A_CALL)
    return bool(is_a_request and spent and found.limit and Decimal(spent) <= Decimal(found.limit))


def figures(found: Evidence) -> str:
    if is_only_a_reservation(found):
        return f"{_spent(found)} of {found.limit} spent, and {found.used} with the reservation"
    return f"{found.used} of {found.limit}{' seconds' * (found.reason is Reason.AGE)}"


def ring(cycle: Sequence[str]) -> str:
    return " -> ".join([*cycle, *cycle[:1]])


def findings(alarm: Alarm) -> list[str]:
    spent = [describe_spending(alarm.spending)] if alarm.spending else []
    return spent + ([describe_convergence(alarm.convergence)] if alarm.convergence else [])


def details(alarm: Alarm) -> list[str]:
    """The paragraphs that follow an alarm's summary."""
    return [*findings(alarm), alarm.advice, f"Run: {alarm.command}", f"See: {alarm.link}"]


def describe_spending(spending: Sequence[Spending]) -> str:
    def share(one: Spending) -> str:
        tokens = f", {one.tokens} tokens" if one.tokens != "0" else ""
        cost = f", cost {one.cost}" if one.cost != "0" else ""
        return f"{one.wiring} {one.events} event{'s' * (one.events != 1)}{tokens}{cost}"

    return "Spent by " + "; ".join(map(share, spending)) + "."


def describe_convergence(found: Convergence) -> str:
    """One line, and then any lines of topology."""
    laps = f"last {found.laps} laps of {found.type}"
    said = [f"The {laps} {_TRENDS[found.trend]}."]
    if found.has(Mark.STUCK):
        said = [_only_counters(found, laps)]
    if found.paths:
        paths = ", ".join(f"{one.path} ({one.laps}x)" for one in found.paths)
        said.append(f"Kept changing: {paths}{', and more' * found.has(Mark.MORE)}.")
    if found.sampled:
        said.append("The payloads are large, so only a sample of each was compared.")
    if times := found.marked(Mark.TIME):
        said.append(
            "The events' own times do not show whether these are clocks or data, so that is not "
            f"known: {', '.join(times)}."
        )
    return " ".join([*said, *_hint(found)])


def doubt_about_ids(found: Convergence) -> str | None:
    ids = ", ".join(found.marked(Mark.FRESH_ID))
    return f"an id can be the work itself, such as the next order, so check {ids}" if ids else None


def _spent(found: Evidence) -> str | None:
    return {Reason.TOKENS: found.tokens, Reason.COST: found.cost}.get(found.reason)


def _is_about_a_note(signal: Signal) -> bool:
    """The judge names the call's own event in place of a record that no budget could refuse."""
    found = signal.evidence
    return bool(
        found
        and (found.event != signal.event or found.type in (SILENT_CALL, SPENDING, EXPECTATION))
    )


def _only_counters(found: Convergence, laps: str) -> str:
    counters = found.marked(Mark.COUNTER)
    what = "only counters" if len(counters) > 1 else "only a counter"
    named = f" ({', '.join(counters)})" if counters else ""
    beside = ", apart from clocks and ids" if found.marked(*_NOISE) else ""
    when = "In" if found.unexplained == counters else "By the end of"
    return f"{when} the {laps}, {what} moved{named}{beside}."


def _hint(found: Convergence) -> list[str]:
    groups = [
        f"{name} ({', '.join(paths)})"
        for mark, name in _NOISE.items()
        if (paths := found.marked(mark))
    ]
    # A report from an older release has a hint and no marks.
    noise, doubt = " and ".join(groups) or "timestamps and ids", doubt_about_ids(found)
    if found.ignore and doubt:
        return [
            f"Only {noise} changed, so this may be a loop in disguise. But {doubt} first.",
            f"If it is a loop, this would catch it:\n{found.ignore}",
        ]
    if found.ignore:
        return [
            f"Only {noise} changed, so this is probably a loop in disguise.",
            f"To catch it:\n{found.ignore}",
        ]
    if not groups:
        return []
    if found.unexplained:
        return [
            f"Some of that is {noise}. Left unexplained: {', '.join(found.unexplained)}.",
            "That may be progress, so no setting is advised.",
        ]
    said = [f"{'Some of that is' if found.marked(Mark.TIME) else 'Those are'} {noise}."]
    if others := found.marked(Mark.PROGRESS_IN):
        said.append(f"But the {others[0]} events between them changed too, which may be progress.")
    return said
