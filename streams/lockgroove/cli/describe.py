"""Verdicts and alarms in words."""

from lockgroove.cli.output import STYLES, Part, say, say_indented
from lockgroove.core.alarms import messages
from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.verdict import Verdict


def ruling(verdict: Verdict) -> list[Part]:
    """The verdict, and in a few words what lies behind it."""
    notes = []
    if verdict.reason:
        found = verdict.evidence
        figures = f" {messages.figures(found)}" if found and found.limit else ""
        waived = f"{verdict.waived_by} waived " if verdict.waived_by else ""
        notes.append(f"{waived}{verdict.reason}{figures}")
    if verdict.detail:
        notes.append(verdict.detail)
    if verdict.responsible:
        notes.append(f"{verdict.responsible} is responsible (owner: {verdict.responsible_owner})")
    if verdict.coalesced:
        notes.append("coalesced")
    if verdict.not_before:
        notes.append(f"paced until {format_time(verdict.not_before)}")
    if verdict.via:
        notes.append(f"joined by {verdict.via}")
    if verdict.claimed:
        notes.append("its wiring is claimed")
    if verdict.grant:
        notes.append(f"under grant {verdict.grant}")
    if verdict.released_from:
        notes.append(f"released from {verdict.released_from}")
    return [(verdict.verdict, STYLES[verdict.verdict]), f": {'; '.join(notes)}" if notes else ""]


def show_alarm(alarm: Alarm, *, live: bool = True) -> None:
    when: list[Part] = [(f"{format_time(alarm.last_time)} ", "dim")] if live else []
    say(*when, (alarm.kind, STYLES[alarm.severity]), " ", alarm.summary)
    for paragraph in messages.details(alarm) if live else messages.findings(alarm):
        say_indented(paragraph)
