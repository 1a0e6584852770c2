"""The rules of time, as they are written down: windows, expiry, parking and release.

Everything is a plain list that is searched from end to end. It shares no code with the judge.
It stands for one partition, whose only loop rule is `repeat`, and has no must-deliver types.
"""

from dataclasses import dataclass, field
from typing import NamedTuple


class Rules(NamedTuple):
    """Durations are in milliseconds. Every wiring has the subject limit."""

    rate: int
    rate_per: int
    max_delay: int
    subject_limit: int
    subject_per: int
    retention: int
    token_lifetime: int


@dataclass(eq=False)
class Family:
    """A lineage."""

    active: int
    has_refusal: bool = False
    remembered: list = field(default_factory=list)
    arrivals: list = field(default_factory=list)
    starts: list = field(default_factory=list)
    waits_of_releases: list = field(default_factory=list)


@dataclass(eq=False)
class Delivered:
    family: Family
    ancestors: list
    key: tuple
    issued: int


class Sent(NamedTuple):
    wiring: str
    cause: Delivered | None
    data: object
    subject: str | None
    arrived: int


class Expected(NamedTuple):
    outcome: str
    depth: int
    time: int
    not_before: int | None = None
    delivered: Delivered | None = None


class NaiveJudge:
    def __init__(self, rules, version):
        self.rules, self.version = rules, version
        self.time = 0
        self.stopped, self.parked, self.visits = set(), [], []
        self.met = set()
        """The rules that have decided something, where a verdict alone does not show it."""

    def tick(self, now):
        rules, self.time = self.rules, now
        kept = [one for one in self.parked if now - one[1].active <= rules.token_lifetime]
        self._note("parked event forgotten", len(kept) < len(self.parked))
        self.parked = kept
        self.visits = [one for one in self.visits if now - one[1] < rules.subject_per]

    def send(self, sent):
        self.time = sent.arrived
        return self._judge(sent, sent.arrived, by_release=False)

    def release(self, wiring, now):
        mine = [sent for sent, _ in self.parked if sent.wiring == wiring]
        self.parked = [one for one in self.parked if one[0].wiring != wiring]
        if self.version == 1:
            return [self._judge(sent, sent.arrived, by_release=False) for sent in mine]
        if mine:
            self.time = now
        return [self._judge(sent, now, by_release=True) for sent in mine]

    def _judge(self, sent, at, by_release):
        """`at` is the time that the event is judged at."""
        cause = self._valid_cause(sent)
        family = cause.family if cause else Family(self.time)
        if at - family.active > self.rules.retention and not family.has_refusal:
            family.remembered.clear()
        family.active = self.time
        ancestors = [*cause.ancestors, cause] if cause else []
        key = sent.data, sent.subject
        alike = [one for one in ancestors if one.key == key]
        visit_time, subject_is_full = self._subject_window(sent, at)
        arrival, start = self._rate_window(family, at)
        wait, excused = start - arrival, max(family.waits_of_releases, default=0)

        rows = {
            "rejected:expired-cause": cause is None and sent.wiring != "start",
            "suppressed-loop:kill-switch": sent.wiring in self.stopped,
            "suppressed-loop:loop": any(one in family.remembered for one in alike),
            "budget-exhausted:subject-limit": subject_is_full,
            "budget-exhausted:rate": not by_release and wait - excused > self.rules.max_delay,
        }
        if refusal := next((name for name, applies in rows.items() if applies), None):
            family.has_refusal = True
            if refusal == "suppressed-loop:kill-switch":
                self.parked.append((sent, family))
            self._note("runaway behind a release", refusal.endswith("rate") and excused)
            return Expected(refusal, len(ancestors), self.time)

        delivered = Delivered(family, ancestors, key, self.time)
        family.remembered.append(delivered)
        family.arrivals.append(arrival)
        family.starts.append(start)
        if not wait:
            family.waits_of_releases.clear()
        if by_release:
            family.waits_of_releases.append(wait)
        if sent.subject:
            self.visits.append(((sent.wiring, sent.subject), visit_time))
        is_long = wait > self.rules.max_delay
        self._note("paced", wait)
        self._note("repeat of a forgotten path", alike)
        self._note("release past max_delay", is_long and by_release)
        self._note("waits behind a release", is_long and not by_release)
        return Expected("delivered", len(ancestors), self.time, start if wait else None, delivered)

    def _valid_cause(self, sent):
        """A token's age is taken at the event's first arrival, in every version."""
        cause, lifetime = sent.cause, self.rules.token_lifetime
        if cause is None or sent.arrived - cause.issued > lifetime:
            self._note("old token of a source ignored", cause and sent.wiring == "start")
            return None
        self._note("token outlived while parked", self.time - cause.issued > lifetime)
        return cause

    def _subject_window(self, sent, at):
        times = [time for whose, time in self.visits if whose == (sent.wiring, sent.subject)]
        at = max([at, *times])
        inside = [time for time in times if at - time < self.rules.subject_per]
        return at, len(inside) >= self.rules.subject_limit

    def _rate_window(self, family, at):
        """When the event joins the queue, and the first moment after that with room for it."""
        arrival = start = max([at, *family.arrivals])
        per = self.rules.rate_per
        while len(inside := [one for one in family.starts if start - one < per]) >= self.rules.rate:
            start = min(inside) + per
        return arrival, start

    def _note(self, rule, applies):
        if applies:
            self.met.add(rule)
