"""A named loop: its runs, and what a person does to its state."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from threading import get_ident
from typing import TYPE_CHECKING, Literal

from lockgroove.core.model.durations import from_datetime, parse_duration
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.jobs.files import Files
from lockgroove.jobs.items import as_time, plain_key
from lockgroove.jobs.ledger import Ledger
from lockgroove.jobs.records import Rehearsal, Rules
from lockgroove.jobs.report import ENOUGH_RUNS, Report, examine
from lockgroove.jobs.run import Plan, Run
from lockgroove.jobs.status import LoopStatus, status_of
from lockgroove.jobs.stores import Backend, MemoryLoopStore

if TYPE_CHECKING:
    from lockgroove.runtime.source import Source

Duration = str | timedelta


class Loop:
    def __init__(
        self,
        name: str,
        *,
        cooldown: Duration | None = None,
        max_attempts: int | None = None,
        window: Duration = "30d",
        cursor: Literal["time", "id"] = "time",
        store: Backend | None = None,
        source: "Source | None" = None,
        wait: Duration = "10s",
        clock: Callable[[], datetime] | None = None,
    ) -> None:
        """`window` is how long a handled item is remembered, and `wait` how long a run waits for
        another. `cursor` is the kind that a first run sets. The store defaults to `Files()`.
        """
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
            raise LockgrooveError(
                f"{name!r} is not a valid loop name. The name is used for a file or a topic, so "
                "use up to 100 letters, digits, '.', '_' and '-', and start with a letter or "
                "digit"
            )
        if max_attempts is not None and max_attempts < 1:
            raise LockgrooveError("max_attempts must be at least 1")
        if cursor not in ("time", "id"):
            raise LockgrooveError('cursor is "time" or "id"')
        self.name = name
        pause = None if cooldown is None else _milliseconds("cooldown", cooldown)
        self._rules = Rules(_milliseconds("window", window), pause, max_attempts)
        self._by_id = cursor == "id"
        self._backend = store or Files()
        self._source = source
        self._wait = _milliseconds("wait", wait)
        self._clock = clock or (lambda: datetime.now(UTC))
        self._running: dict[int, Ledger] = {}  # by thread

    @contextmanager
    def run(self, *, since: datetime | str | None = None, dry_run: bool = False) -> Iterator[Run]:
        """With `since` it is a backfill, which needs a dry run of the same range first."""
        backfill = (
            None if since is None else Rehearsal(str(since), self._moment(since), self._now())
        )
        with self._backend.open(self.name, create=True, wait=self._wait) as store:
            plan = Plan(self.name, self._by_id, dry_run, backfill, self._source, self._now())
            decides = MemoryLoopStore.copy_of(store) if dry_run else store
            ledger = Ledger(decides, self._rules, self._now, self._wait)
            run, thread = Run(plan, store, ledger), get_ident()
            self._running[thread] = ledger
            try:
                run._begin()
                yield run
            except BaseException as error:
                run._end(error)
                raise
            finally:
                self._running.pop(thread, None)
            run._end(None)

    def status(self, key: str | None = None) -> LoopStatus:
        """With `key`, also what is known of the item or the entity of that name."""
        with self._ledger(read_only=True) as ledger:
            return status_of(self.name, ledger, self._now(), key and plain_key(key))

    def report(self, *, since: datetime | str | None = None, runs: int = ENOUGH_RUNS) -> Report:
        with self._ledger(read_only=True) as ledger:
            return examine(self.name, ledger, 0 if since is None else self._moment(since), runs)

    def reset(self) -> None:
        """Clear the cursor and the handled set. Cooldowns, counters, marks and open work stay."""
        with self._ledger() as ledger:
            ledger.reset()

    def resolve(self, key: str, *, acted: bool) -> None:
        """Settle an action that was left in flight, by its item's id, its entity or its stored key.

        One that did not happen is due again.
        """
        with self._ledger() as ledger:
            claims = ledger.claims_on(plain_key(key))
            if not claims:
                raise LockgrooveError(
                    f"{key} is not in flight; see `lockgroove loop show {self.name}`"
                )
            # Settling a crash must not end open work that shares its entity.
            first, *others = [one for one in claims if not one.flight.is_open] or claims[:1]
            for claim in others:  # Racing runs can each leave a mark, and only the first acted.
                ledger.put_back(claim, attempted=False)
            if first.flight.opened:
                ledger.close(first, due_again=not acted)
            else:
                ledger.finish(first) if acted else ledger.put_back(first, attempted=False)

    def open(self, key: str) -> None:
        """Record open work that no run began. It holds back the item or the entity of that name."""
        if not plain_key(key):
            raise LockgrooveError("the key is empty; give an id or an entity")
        with self._ledger_of_run() as ledger:
            if earlier := ledger.open(plain_key(key)):
                raise (
                    LockgrooveError(f"{key} is already open")
                    if earlier.is_open
                    else self._unsettled(key, "cannot be opened")
                )

    def close(self, key: str) -> None:
        """End open work, by its item's id, its entity or its stored key. It stays handled."""
        with self._ledger_of_run() as ledger:
            claims = ledger.claims_on(plain_key(key))
            if not claims:
                raise LockgrooveError(f"{key} is not open; see `lockgroove loop show {self.name}`")
            if not any(claim.flight.is_open for claim in claims):
                raise self._unsettled(key, "is not open work")
            for claim in claims:
                if claim.flight.is_open:
                    ledger.close(claim)

    def clear_counter(self, entity: str) -> int:
        """Forget the attempts on an entity, by name or stored key, and return how many it had."""
        key = plain_key(entity)
        with self._ledger_of_run() as ledger:
            if not ledger.counters_of(key):
                raise LockgrooveError(
                    f"{entity} has no counter; give an entity, or a key from "
                    f"`lockgroove loop report {self.name}`"
                )
            # Such an action holds the old count, and would write it back when it is settled.
            if not all(claim.flight.is_open for claim in ledger.claims_on(key)):
                raise self._unsettled(entity, "keeps its counter")
            attempts = ledger.attempts(key)
            ledger.clear_counter(key)
            return attempts

    def _unsettled(self, key: str, outcome: str) -> LockgrooveError:
        return LockgrooveError(
            f"{key} {outcome}: an action on it is still running, or was interrupted. Wait for it, "
            f"or settle it with `lockgroove loop resolve {self.name}`"
        )

    @contextmanager
    def _ledger_of_run(self) -> Iterator[Ledger]:
        """Inside a run this is the run's own, as a second one would wait for the run's lock."""
        if ledger := self._running.get(get_ident()):
            ledger.store.refresh()
            yield ledger
        else:
            with self._ledger() as ledger:
                yield ledger

    @contextmanager
    def _ledger(self, *, read_only: bool = False) -> Iterator[Ledger]:
        with self._backend.open(self.name, read_only=read_only, wait=self._wait) as store:
            yield Ledger(store, self._rules, self._now, self._wait)

    def _now(self) -> int:
        return from_datetime(self._clock())

    def _moment(self, since: datetime | str) -> int:
        with suppress(ValueError):
            return max(self._now() - parse_duration(since), 0)
        try:
            return as_time(since)
        except ValueError as error:
            raise LockgrooveError(f"since: {error}, or as an age such as 7d") from None


def _milliseconds(name: str, duration: Duration) -> int:
    if isinstance(duration, timedelta):
        duration = f"{duration // timedelta(milliseconds=1)}ms"
    try:
        return parse_duration(duration)
    except ValueError as error:
        raise LockgrooveError(f"{name}: {error}") from None
