"""The commands that a page offers to copy. The console never runs one."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from lockgroove.audit.console.work_left import WorkLeft, work_left
from lockgroove.audit.history import History
from lockgroove.audit.index import Row
from lockgroove.audit.why import Story
from lockgroove.core.judge.admission import is_releasable
from lockgroove.core.model.durations import DAY, SECOND, format_time
from lockgroove.core.model.enums import ABOUT_A_CALL, UNOPENED, Reason, Ruling
from lockgroove.core.model.phases import Phase
from lockgroove.recovery.signing import MOST_PARTS
from lockgroove.recovery.status import Status

_READ_EXPORTS = ("why", "lineage", "find", "suggest")
_NEEDS_NOTHING = (Reason.DUPLICATE, Reason.EMPTY_BATCH, Reason.CANCELLED, *UNOPENED)
_DONE = (Phase.ACCEPTED, Phase.RELEASED)


class NextStep(Struct, frozen=True):
    why: str
    command: str


Offer = tuple[str, ...]
"""The reason, and then the command's words."""


class NextSteps:
    def __init__(self, history: History, export: Path | None) -> None:
        self._history, self._export = history, export

    def for_event(self, story: Story) -> list[NextStep]:
        event = self._history.id(story.event.home, story.event.offset) or ""
        return self._written(
            ("See this in a terminal", "why", event), *self._remedies(story, event)
        )

    def for_wiring(self, name: str) -> list[NextStep]:
        return self._written(*self._resume(name))

    def for_grant(self, status: Status) -> list[NextStep]:
        return self._written(*_follow(status))

    def for_search(self, name: str) -> list[NextStep]:
        words = ("--", name) if name.startswith("-") else (name,)
        return self._written(("Search in a terminal", "find", *words))

    def _written(self, *offers: Offer) -> list[NextStep]:
        """What an export shows may no longer hold, so it offers nothing that acts."""
        source = ("--from", str(self._export.absolute())) if self._export else ()
        return [
            NextStep(why, shlex.join(["lockgroove", verb, *source, *words]))
            for why, verb, *words in offers
            if verb in _READ_EXPORTS or not self._export
        ]

    def _remedies(self, story: Story, event: str) -> Iterator[Offer]:
        row = story.event
        if attempt := self._history.grant_of(row):
            yield from _follow(attempt)
            return
        left = work_left(self._history, row)
        is_done = any(one.phase in _DONE for one in story.grants)
        is_settled = story.release or is_done or row in left.taken
        is_cancelled = story.stop and story.stop.reason is Reason.CANCELLED
        is_waiting = row.verdict != Ruling.DELIVERED and not (is_settled or is_cancelled)
        is_a_loop = row.reason == Reason.LOOP and row.type not in ABOUT_A_CALL
        is_parked = row.reason == Reason.KILL_SWITCH
        if is_a_loop or (story.convergence and story.convergence.ignore):
            doubt = "If the loop is false" if is_a_loop else "If it is a loop in disguise"
            yield f"{doubt}, get a fix that is tested on the recorded traffic", "suggest"
        responsible = story.verdict.responsible if story.verdict else None
        named = self._history.policy().current_name
        for name in dict.fromkeys(map(named, filter(None, (responsible, row.wiring)))):
            yield from self._resume(name)
        if open_grants := [one for one in story.grants if one.phase and one.phase.is_open]:
            yield from _follow(open_grants[-1])
        elif (
            is_waiting and (is_a_loop or is_parked) and self._history.policy().version.grants_ranges
        ):
            names = self._history.names_of(row.wiring)
            first = self._history.index.first_unreleased(names, row.time - DAY) or row.time
            since = format_time(first - first % SECOND).replace(".000", "")
            why = "Once the fix is applied, see what releasing it and those like it would do"
            yield why, "recover", "release", named(row.wiring), "--since", since, "--dry-run"
        elif is_waiting and is_parked:
            why = "See how its wiring's parked events would end"
            yield why, "wiring", "resume", named(row.wiring), "--release", "--dry-run"
        elif is_waiting and row.reason not in _NEEDS_NOTHING:
            yield from self._recover(row, event, _file_label(event, len(story.grants)))
        elif story.tally and story.tally.refused and not (is_settled or is_cancelled):
            yield from self._recover_lineage(self._history.id(row.home, row.root) or "", left)
        if story.is_rehash and not is_cancelled:
            yield "Read the last turns", "why", event, "--data"
            if self._history.policy().version.stops_calls:
                why = "If they are going nowhere, end the lineage for good"
                yield why, "cancel", event, "--reason", "going in circles"

    def _resume(self, name: str) -> Iterator[Offer]:
        change = self._history.switches().get(name)
        if change and change.stopped and name in self._history.policy().topology.wirings:
            why = f"Once the cause is fixed, resume {name} and have its parked events judged again"
            yield why, "wiring", "resume", name, "--release"

    def _recover(self, row: Row, event: str, label: str) -> Iterator[Offer]:
        if row.type in ABOUT_A_CALL:
            yield from _sign("Sign a grant for one more attempt at the call", label, event)
        elif is_releasable(Reason(row.reason or "")):
            why = "If it was wrongly refused, sign a grant that delivers it"
            yield from _sign(why, label, event, "--release")
        else:
            payload = f"payload-{label}.json"
            yield "Save its payload, to correct it", "recover", "show", event, "--out", payload
            why = "Sign a grant for one attempt with the correction"
            yield from _sign(why, label, event, "--artifact", payload, *self._target([row]))

    def _recover_lineage(self, root: str, left: WorkLeft) -> Iterator[Offer]:
        if (count := len(left.refusals)) > MOST_PARTS:
            why = f"Its lineage has {count:,} refusals left, and one grant covers {MOST_PARTS:,}"
            yield f"{why}. List them, to grant them in parts", "recover", "list"
        elif count:
            what = f"the {count:,} refusals that are" if count > 1 else "the refusal that is"
            why, terms = (
                f"Sign one grant for {what} left in its lineage",
                self._target(left.refusals),
            )
            label = _file_label(f"lineage-{root}", left.attempts)
            yield from _sign(why, label, root, "--whole-lineage", *terms)

    def _target(self, refusals: list[Row]) -> tuple[str, ...]:
        """A call goes back to its handler, and an event where its wiring's table says."""
        wiring = self._history.policy().wiring
        tables = (wiring(one.wiring).recovery for one in refusals if one.type not in ABOUT_A_CALL)
        is_known = all(table and table.to and table.accept for table in tables)
        return () if is_known else ("--to", "HANDLER", "--accept", "TYPE")


def _file_label(name: str, earlier_grants: int) -> str:
    """A file is never overwritten, so a name used twice would have the older grant submitted."""
    return f"{name}.{earlier_grants + 1}" if earlier_grants else name


def _sign(why: str, label: str, *terms: str) -> Iterator[Offer]:
    file = f"grant-{label}.json"
    yield why, "recover", "grant", *terms, "--key", "KEY_FILE", "--reason", "REASON", "--out", file
    yield "Submit the grant", "recover", "submit", file


def _follow(status: Status) -> Iterator[Offer]:
    if status.phase and status.phase.is_open:
        yield "Follow the attempt", "recover", "status", status.grant
        yield "To withdraw it", "recover", "revoke", status.grant, "--reason", "REASON"
    elif status.event and status.phase not in _DONE:
        yield "Another attempt needs a new grant. See the refusal", "recover", "show", status.event
