"""One run of a scheduled loop."""

import secrets
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from lockgroove.core.model.durations import DAY, SECOND, as_datetime, format_time
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.jobs.cursors import IdCursor, TimeCursor
from lockgroove.jobs.items import Field, Fields
from lockgroove.jobs.ledger import Claim, Ledger, Obstacle, Work
from lockgroove.jobs.records import Part, Rehearsal, StateChange
from lockgroove.jobs.runlog import Ending, LogLine
from lockgroove.jobs.stores import LoopStore

if TYPE_CHECKING:
    from lockgroove.runtime.source import Source

T = TypeVar("T")

_REHEARSAL_GOOD_FOR = DAY
_PRESUMED_DEAD = DAY  # a run on a shared store, which holds no lock that could tell


class Plan(NamedTuple):
    name: str
    by_id: bool
    dry_run: bool
    backfill: Rehearsal | None
    source: "Source | None"
    started: int


class Due(Generic[T]):
    """The items to act on, one at a time."""

    def __init__(self, items: Iterator[T]) -> None:
        self._items = items

    def __iter__(self) -> Iterator[T]:
        return self._items

    def __length_hint__(self) -> int:
        # `list` and `sorted` ask this first, and would mark every item as acted on.
        raise LockgrooveError(
            "collecting the due items in a list would mark them all as acted on; iterate over "
            "them and act on each as it comes"
        )


class Run:
    def __init__(self, plan: Plan, store: LoopStore, ledger: Ledger) -> None:
        """In a dry run the ledger is on a copy of the store, so that the same rules decide."""
        self._plan, self._store, self._ledger = plan, store, ledger
        self._id = secrets.token_hex(8)
        self._claim: Claim | None = None
        self._abandoned: set[str] = set()
        self._emitted = 0
        self._cursor: TimeCursor | IdCursor | None = None
        self._asked = self._exhausted = False
        self._notes: list[str] = []
        head = ledger.head
        self.first = head.time is None and head.last_id is None
        """Whether the loop had no cursor, so that only a backfill acts."""
        self.lost_state = self.first and head.last_run is None and any(store.acts())
        """Whether it has acted before, and its state is gone."""
        self.checked = 0
        self.acted = 0
        self.opened = 0
        """How many of the items that were acted on were left open."""
        self.failed = 0
        self.skipped: Counter[str] = Counter()
        """How many new items were not acted on, by reason."""
        self.would_act: list[Any] = []
        """In a dry run, the items that are due."""
        self.interrupted: list[Any] = []
        """The listed items whose own action was left in flight."""
        self.blocked: list[Any] = []
        """The items that wait for another action on their entity to be settled or closed."""
        self.held: list[Any] = []
        """Those of `blocked` that wait only for open work."""
        self.dropped: list[Any] = []
        """The items whose entity has had `max_attempts` attempts."""
        self.in_flight: list[str] = []
        """Once the run has ended: the stored keys of actions that nobody has settled."""
        self.open_work: list[str] = []
        """Once the run has ended: the stored keys of the work that is open, from any run."""
        self.line = ""

    @property
    def since(self) -> datetime:
        """No item older than this is due, so a query may leave those out."""
        plan = self._plan
        waiting = (seen.time for _, seen in self._store.items(Part.WAITING))
        start = plan.backfill.since if plan.backfill else self._ledger.head.time
        return as_datetime(min(time or 0 for time in (start, *waiting)))

    @property
    def last_id(self) -> str | int | None:
        """The cursor, where it is an id."""
        return self._ledger.head.last_id or None

    def due(
        self,
        items: Iterable[T],
        *,
        id: Field = "id",
        time: Field = "time",
        entity: Field = "entity",
        limit: int | None = None,
        stay_open: bool = False,
    ) -> Due[T]:
        """Each item to act on. It counts as acted on when the next is asked for.

        With `stay_open`, it is then left open.
        """
        if self._asked:
            raise LockgrooveError(
                "a run takes only one list of items; combine them, for example with itertools.chain"
            )
        self._asked = True
        return Due(self._offer(items, Fields(id, time, entity), limit, stay_open=stay_open))

    def done(self) -> None:
        """The current item was acted on. Asking for the next says so too; a `break` does not."""
        self._ledger.finish(self._take_claim())
        self.acted += not self._plan.dry_run

    def open(self) -> None:
        """The current item was acted on, and its work goes on: its entity waits for `close`."""
        self._ledger.finish(self._take_claim(), stay_open=True)
        self.acted += not self._plan.dry_run
        self.opened += not self._plan.dry_run

    def fail(self) -> None:
        """The current item's action failed. It counts as an attempt, and is due on the next run."""
        self._ledger.put_back(self._take_claim(), attempted=True)
        self.failed += 1

    def skip(self) -> None:
        """Nothing was tried for the current item. It is due on the next run."""
        self._ledger.put_back(self._take_claim(), attempted=False)
        self.skipped["skipped"] += 1

    def abandon(self) -> None:
        """The current item may or may not have been acted on. It stays in flight, for a person."""
        self._abandoned.add(self._take_claim().nonce)
        self.failed += 1

    def note(self, text: str) -> None:
        self._notes.append(str(text))

    def emit(self, type: str, data: Any = None, **options: Any) -> None:
        """Send an event as the loop's source wiring. It takes the options of `Source.send`."""
        plan = self._plan
        if plan.source is None:
            raise LockgrooveError("the loop has no source; give it source=app.source(WIRING)")
        if plan.dry_run:
            return
        # For an item the id is the same on every try, so the worker drops a second copy.
        about = self._claim.flight.item if self._claim else self._id
        options.setdefault("id", f"{plan.name}/{about}/{self._emitted}")
        self._emitted += 1
        plan.source.send(type, data, **options)

    def _begin(self) -> None:
        plan, store = self._plan, self._store
        self._log_interrupted()
        store.write([StateChange(Part.RUNS, self._id, plan.started)], sync=True)
        if plan.backfill and not plan.dry_run:
            self._require_rehearsal(plan.backfill)
        if self.first and not plan.by_id:
            # To the second, as most items' times are no finer.
            self._set_head(self._ledger.store, time=plan.started // SECOND * SECOND)

    def _end(self, error: BaseException | None) -> None:
        plan, ledger = self._plan, self._ledger
        if self._claim:
            # After Ctrl-C, a `break` or an error that was swallowed, nobody knows how far it got.
            self.fail() if isinstance(error, Exception) else self.abandon()
        self._store.refresh()
        succeeded = error is None and not self.failed
        keeps_its_start = self.first and not plan.by_id
        if succeeded and self._exhausted and self._cursor and not keeps_its_start:
            head = self._cursor.advance(ledger.head, ledger.store.items(Part.HANDLED))
            ledger.store.write([StateChange(Part.HEAD, "", head)])
            ledger.prune(self._cursor.floor)
        if succeeded and self._exhausted and plan.backfill:
            self._set_head(self._store, rehearsal=plan.backfill if plan.dry_run else None)
        if not plan.dry_run:
            self._set_head(self._store, last_run=plan.started)
        self.in_flight = [claim.flight.item for claim in ledger.left_in_flight(self._abandoned)]
        self.open_work = [one.item for _, one in self._store.items(Part.IN_FLIGHT) if one.is_open]
        self.line = str(LogLine(plan.started, self.checked, self.acted, self._note(error)))
        self._store.log(self.line)
        self._store.write([StateChange(Part.RUNS, self._id, None)])

    def _offer(
        self, items: Iterable[T], fields: Fields, limit: int | None, *, stay_open: bool
    ) -> Iterator[T]:
        plan, ledger, tried = self._plan, self._ledger, set[str]()
        for item, work, is_new in self._sift(items, fields):
            if self.first and not plan.backfill:
                if is_new and (plan.by_id or (work.time or 0) <= plan.started):
                    ledger.pass_over(work)
                continue
            if work.id in tried or not (is_new or ledger.holds(Part.WAITING, work.id)):
                continue
            if limit is not None and len(tried) >= limit:
                return
            found = ledger.begin(work)
            if isinstance(found, Obstacle):
                self._turn_away(item, work, found)
                continue
            tried.add(work.id)
            self._claim, self._emitted = found, 0
            if plan.dry_run:
                self.would_act.append(item)
            else:
                yield item
            if self._claim:
                self.open() if stay_open else self.done()
        self._exhausted = True

    def _sift(self, items: Iterable[T], fields: Fields) -> Iterator[tuple[T, Work, bool]]:
        plan, head = self._plan, self._ledger.head
        since = plan.backfill.since if plan.backfill else None
        listed: Iterable[tuple[T, Work]] = (
            (item, _read(fields, item, number)) for number, item in enumerate(items, 1)
        )
        if head.time is None:
            listed = list(listed)
            self._cursor = IdCursor(head, [work for _, work in listed], plan.started, since)
            if self._cursor.is_lost and not plan.by_id:
                raise LockgrooveError(
                    f"the cursor {head.last_id!r} is neither a time nor the id of a listed item. "
                    'Fix the cursor or, if every listed item is new, pass --by-id (cursor="id")'
                )
        else:
            self._cursor = TimeCursor(head.time, plan.started, since)
        for item, work in listed:
            self.checked += 1
            if work.time is None and head.time is not None:
                raise LockgrooveError(
                    f"item {self.checked} has no time, but the loop's cursor is a time"
                )
            yield item, work, self._cursor.admits(work)

    def _turn_away(self, item: Any, work: Work, obstacle: Obstacle) -> None:
        if obstacle in (Obstacle.COOLDOWN, Obstacle.IN_FLIGHT):
            self._ledger.hold_back(work)
        else:
            self._ledger.let_go(work)
        reason = str(obstacle)
        if obstacle is Obstacle.IN_FLIGHT:
            in_the_way = list(self._ledger.conflicts(work))
            unsettled = [one for one in in_the_way if not one.is_open]
            own = any(one.item in self._ledger.item_keys(work.id) for one in unsettled)
            (self.interrupted if own else self.blocked).append(item)
            if in_the_way and not unsettled:
                self.held.append(item)
                reason = "held"
        if obstacle is Obstacle.MAX_ATTEMPTS:
            self.dropped.append(item)
        if obstacle is not Obstacle.HANDLED:
            self.skipped[reason] += 1

    def _take_claim(self) -> Claim:
        claim, self._claim = self._claim, None
        if claim is None:
            raise LockgrooveError("no item is being acted on")
        return claim

    def _set_head(self, store: LoopStore, **fields: Any) -> None:
        head = Ledger.head_of(store)
        store.write([StateChange(Part.HEAD, "", replace(head, **fields))], sync=True)

    def _require_rehearsal(self, wanted: Rehearsal) -> None:
        done = self._ledger.head.rehearsal
        same = done and (done.since == wanted.since or done.written == wanted.written)
        if not (done and same and wanted.time - done.time <= _REHEARSAL_GOOD_FOR):
            raise LockgrooveError(
                f"a backfill since {format_time(wanted.since)} needs a dry run of that same range "
                "first, within the last day; add --dry-run (or dry_run=True) and read its list"
            )

    def _log_interrupted(self) -> None:
        store, now = self._store, self._plan.started
        for run, started in store.items(Part.RUNS):
            if store.exclusive or now - started > _PRESUMED_DEAD:
                acted = sum(act.time >= started for act in store.acts()) if store.exclusive else 0
                store.log(str(LogLine(started, acted, acted, Ending.INTERRUPTED)))
                store.write([StateChange(Part.RUNS, run, None)])

    def _note(self, error: BaseException | None) -> str:
        plan = self._plan
        endings = {
            Ending.DRY_RUN: plan.dry_run,
            Ending.FAILED: error or self.failed,
            Ending.BACKFILL: plan.backfill,
            Ending.FIRST_RUN: self.first,
        }
        counts = {"due": len(self.would_act), "opened": self.opened, "failed": self.failed}
        counts |= self.skipped
        counts |= {"left-in-flight": len(self.in_flight), "left-open": len(self.open_work)}
        facts = [f"{name}={count:,}" for name, count in counts.items() if count]
        # An error's message may quote an item, so only its class is told.
        facts += [type(error).__name__] if error else []
        facts += ["its earlier state is gone"] if self.lost_state else []
        ending = next((ending for ending, holds in endings.items() if holds), Ending.OK)
        return "; ".join([f"{ending}: {' '.join(facts)}" if facts else ending, *self._notes])


def _read(fields: Fields, item: Any, number: int) -> Work:
    try:
        return fields.read(item)
    except LockgrooveError as error:
        raise LockgrooveError(f"item {number}: {error}") from None
