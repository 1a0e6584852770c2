"""The sentences of alarms. They are put together from names and counts alone."""

from collections.abc import Sequence

from lockgroove.core.model.alarm import Alarm, Convergence
from lockgroove.core.model.enums import SKIPS, AlarmKind, Reason, Severity, Waiver
from lockgroove.core.model.verdict import Signal, Spending

_WAIVED = {
    None: "",
    Waiver.MUST_DELIVER: " It was delivered all the same, as its type is must-deliver.",
    Waiver.OBSERVE: " It was delivered all the same, as the wiring is in observe mode.",
}
_TRENDS = {
    "converging": "changed less and less",
    "steady": "changed at a steady pace",
    "swinging": "swung back and forth",
    "diverging": "changed more and more",
    "unchanged": "had the same payload",
}
_ADVICE = {
    AlarmKind.LOOP: (
        "Stop the handler from emitting what has not changed. If the repeat is meant, declare "
        '`repeats` on the type, or set rule = "stall" on the wiring.'
    ),
    AlarmKind.EXHAUSTION: "The refused event is kept whole; see `lockgroove recover`.",
    AlarmKind.NEAR_BUDGET: "If the work is sound, raise the limit now: a spent budget stays spent.",
    AlarmKind.PACING: "Nothing is lost while the wait stays under `max_delay`.",
    AlarmKind.REJECTION: "The record is in the rejected topic. Mend its producer.",
    AlarmKind.IGNORED: "Mend the producer.",
    AlarmKind.RECOVERY: "The correction is kept. A further attempt takes a further grant.",
    AlarmKind.TRIP: "Its output is parked. Mend the loop, and then resume the wiring.",
}
_ROUTINE = (Reason.DUPLICATE, Reason.COOLDOWN, Reason.MAX_ATTEMPTS)
_COPY_THE_TOKEN = "Copy the `ce_lineagetoken` header of the cause, unchanged, to each output."
_ADVICE_BY_REASON: dict[str, str] = {
    Reason.MISSING_CAUSE: _COPY_THE_TOKEN,
    Reason.BAD_TOKEN: _COPY_THE_TOKEN,
    Reason.CAUSE_NOT_CONSUMED: "Add the cause's type to `consumes`, or stop reacting to it.",
    Reason.DUPLICATE: "Resends are harmless, and usual after a restart.",
    Reason.HANDLER_FAILED: "The error is in the rejected topic, with the id of the failed event.",
    Reason.COOLDOWN: "Its subject was acted on lately. The skip is in the rejected topic.",
    Reason.MAX_ATTEMPTS: "Its subject has had all its attempts. The skip is in the rejected topic.",
    Reason.IN_FLIGHT: "A call about its subject has not ended; see `lockgroove loop show --kafka`.",
    "bad-report": "Report tokens and cost as finite numbers that are not negative.",
}


def severity(signal: Signal) -> Severity:
    if signal.kind is AlarmKind.TRIP:
        return Severity.CRITICAL
    if signal.kind is AlarmKind.PACING or signal.reason in _ROUTINE:
        return Severity.INFO
    return Severity.WARNING


def summary(signal: Signal, count: int) -> str:
    who = f"{signal.wiring} (owner: {signal.owner})"
    detail = f" ({signal.detail})" if signal.detail else ""
    match signal.kind:
        case AlarmKind.LOOP:
            said = f"{who} closed a loop: {signal.type} came back through {ring(signal.cycle)}."
        case AlarmKind.EXHAUSTION:
            found = signal.evidence
            figures = f" ({found.used} of {found.limit})" if found else ""
            said = f"{who} went past the {signal.reason} budget{figures}."
        case AlarmKind.NEAR_BUDGET:
            said = f"{who} took a lineage past 80% of the {signal.reason} budget{detail}."
        case AlarmKind.PACING:
            said = f"{who} is being paced, as a lineage is over its rate."
        case AlarmKind.REJECTION if signal.reason in SKIPS:
            said = f"{who} skipped an event: {signal.reason}."
        case AlarmKind.REJECTION:
            said = f"{who} sent a record that cannot be accepted: {signal.reason}{detail}."
        case AlarmKind.IGNORED:
            what = "spending that counts as 0" if signal.reason == "bad-report" else "a token"
            said = f"{who} sent {what}, which was ignored: {signal.reason}."
        case AlarmKind.RECOVERY if signal.reason == Reason.NOT_GRANTED:
            said = f"{who} was refused, as grant {signal.detail} does not let it go on."
        case AlarmKind.RECOVERY:
            said = f"{who} had a recovery attempt that ended as {signal.reason}."
        case AlarmKind.TRIP:
            said = f"{who} is stopped: its kill switch tripped{detail}."
    times = f" This has happened {count:,} times." if count > 1 else ""
    return said + _WAIVED[signal.waived_by] + times


def advice(signal: Signal) -> str:
    if signal.kind is AlarmKind.EXHAUSTION and signal.waived_by:
        return "Nothing was refused this time; see what the lineage is spending on."
    if signal.kind is AlarmKind.REJECTION and signal.waived_by:
        return _ADVICE_BY_REASON.get(signal.reason, _ADVICE[AlarmKind.IGNORED])
    return _ADVICE_BY_REASON.get(signal.reason, _ADVICE[signal.kind])


def command(signal: Signal) -> str:
    if signal.kind is AlarmKind.TRIP:
        return f"lockgroove wiring resume {signal.wiring} --release"
    if signal.kind is AlarmKind.RECOVERY:
        return f"lockgroove recover status {signal.detail}"
    return f"lockgroove why {signal.event}"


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
    said = f"The last {found.laps} laps of {found.type} {_TRENDS[found.trend]}."
    if found.changed:
        paths = ", ".join(f"{one.path} ({one.laps}x)" for one in found.changed)
        said += f" Kept changing: {paths}."
    if found.ignore:
        said += (
            " Only a timestamp or an id moved, so this is probably a loop in disguise. "
            f"To catch it:\n{found.ignore}"
        )
    return said
