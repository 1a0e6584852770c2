"""Says how the events of a release ended, or would end, and what to do about the rest."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from lockgroove.cli.output import STYLES, counted, say, say_indented
from lockgroove.core.alarms.messages import resume_command
from lockgroove.core.model.enums import Reason, Ruling
from lockgroove.core.model.releases import ReleaseEnding, Unjudged

_SHOWN = 5
_UNJUDGED: dict[str, str] = {
    Unjudged.GONE: "They are past `journal_retention`; their producer must send them again.",
    Unjudged.PENDING: (
        "No worker has judged them yet. One will; see `lockgroove recover list{scope}`."
    ),
    Unjudged.UNFORESEEN: "Their roots are no longer in the journal, so they could not be tried.",
    Unjudged.PASSED_OVER: (
        "Their lineage has expired, or the wiring was stopped or the grant ended meanwhile, or "
        "an older release of the worker took them; see "
        "`lockgroove recover list --wiring {wiring}{scope}`."
    ),
}


def endings_json(endings: Sequence[ReleaseEnding]) -> dict[str, Any]:
    return {"outcomes": Counter(str(one.outcome) for one in endings), "events": endings}


def all_delivered(endings: Sequence[ReleaseEnding]) -> bool:
    return all(one.outcome == Ruling.DELIVERED for one in endings)


def show_endings(endings: Sequence[ReleaseEnding], scope: str, *, since: str = "1h") -> None:
    """`since` is a time from which a second release would find those that were cut again."""
    groups: dict[tuple[str, Reason | None, str], list[ReleaseEnding]] = defaultdict(list)
    for one in sorted(endings, key=lambda one: one.outcome != Ruling.DELIVERED):
        groups[one.outcome, one.reason, one.wiring].append(one)
    has_several_wirings = len({one.wiring for one in endings}) > 1
    for (outcome, reason, wiring), alike in groups.items():
        heading = f"{outcome} ({reason})" if reason else outcome
        count = counted(len(alike), "event") + f" of {wiring}" * has_several_wirings
        say(f"  {count}: ", (heading, STYLES.get(outcome, "bold yellow")))
        if outcome == Ruling.DELIVERED:
            continue
        for one in alike[:_SHOWN]:
            say_indented(f"{one.refused} {one.type}" + f", now {one.event}" * bool(one.event))
        if len(alike) > _SHOWN:
            say_indented(f"and {len(alike) - _SHOWN:,} more; --json lists all")
        say_indented(_advice(alike[0], scope, since))


def _advice(ending: ReleaseEnding, scope: str, since: str) -> str:
    wiring, event = ending.wiring, ending.event or "EVENT"
    if ending.outcome in _UNJUDGED:
        return _UNJUDGED[ending.outcome].format(wiring=wiring, scope=scope)
    if ending.reason is Reason.LOOP:
        return (
            "The policy takes them for loops: "
            f"lockgroove why {ending.event or ending.refused}{scope}\n"
            f"If they are not: lockgroove recover release {wiring} --since {since} --dry-run{scope}"
        )
    if ending.reason is Reason.KILL_SWITCH:
        return f"The wiring was stopped again. Next: {resume_command(wiring)}{scope}"
    if ending.reason is Reason.CANCELLED:
        return "Their lineages were cancelled, which is final."
    if ending.outcome == Ruling.EXHAUSTED:
        return (
            "No release passes a budget. An approver can allow one attempt at each: "
            f"lockgroove recover grant {event} --to HANDLER --accept TYPE{scope}"
        )
    return f"An approver can release each: lockgroove recover grant {event} --release{scope}"
