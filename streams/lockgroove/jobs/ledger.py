"""The rules of acting once, the same for every store and for handlers and scheduled loops alike."""

import secrets
import time
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import NamedTuple

from lockgroove.jobs.records import Act, Attempts, Flight, Head, Part, Rules, Seen, StateChange
from lockgroove.jobs.stores import LoopStore

Clock = Callable[[], int]


class Work(NamedTuple):
    """An item, as its source names it."""

    id: str
    entity: str
    time: int | None = None


class Obstacle(StrEnum):
    HANDLED = "handled"
    IN_FLIGHT = "in-flight"
    MAX_ATTEMPTS = "max-attempts"
    COOLDOWN = "cooldown"


class Claim(NamedTuple):
    nonce: str
    flight: Flight


class Ledger:
    def __init__(self, store: LoopStore, rules: Rules, clock: Clock, patience: int = 0) -> None:
        """`patience` is how long another writer's action may take before it counts as left."""
        self.store = store
        self._rules = rules
        self._clock = clock
        self._patience = 0 if store.exclusive else patience

    @property
    def head(self) -> Head:
        return self.head_of(self.store)

    @staticmethod
    def head_of(store: LoopStore) -> Head:
        return store.get(Part.HEAD, "") or Head()

    def claims(self) -> list[Claim]:
        return [Claim(*pair) for pair in self.store.items(Part.IN_FLIGHT)]

    def left_in_flight(self) -> list[Claim]:
        """The actions that no living writer is likely to settle."""
        recent = self._clock() - self._patience
        claims = self.claims()
        return [one for one in claims if self.store.exclusive or (one.flight.since or 0) <= recent]

    def begin(self, work: Work) -> Claim | Obstacle:
        """Mark the work as in flight, unless something stands in its way. It may wait a while."""
        deadline = time.monotonic() + self._patience / 1000
        while (found := self.begin_at_once(work)) is Obstacle.IN_FLIGHT:
            if time.monotonic() >= deadline or not self.may_soon_be_free(work):
                break
            time.sleep(0.02)
            self.store.refresh()
        return found

    def may_soon_be_free(self, work: Work) -> bool:
        """Whether every action that is in its way is recent enough to be waited for."""
        starts = (flight.since or 0 for flight in self._conflicts(work))
        return all(self._clock() - start <= self._patience for start in starts)

    def begin_at_once(self, work: Work) -> Claim | Obstacle:
        """`begin`, with no waiting."""
        if obstacle := self._obstacle(work):
            return obstacle
        entity, plain = self.entity_keys(work.entity)
        counted = plain if self.store.get(Part.COUNTERS, f"{plain}_attempts") else entity
        attempt = self.attempts(work.entity) + 1
        item, nonce = self.item_keys(work.id)[0], secrets.token_hex(8)
        flight = Flight(
            item, entity, f"{counted}_attempts", attempt, self._rules, self._clock(), work.time
        )
        self.store.write([StateChange(Part.IN_FLIGHT, nonce, flight)], sync=True)
        if self.store.exclusive:
            return Claim(nonce, flight)
        # Others may have marked it too. The earliest mark wins, and that is known only now.
        obstacle = self._obstacle(work, before=nonce)
        if obstacle or self.attempts(work.entity) + 1 != attempt:
            self.store.write([StateChange(Part.IN_FLIGHT, nonce, None)])
            return obstacle or self.begin_at_once(work)
        return Claim(nonce, flight)

    def finish(self, claim: Claim) -> None:
        """It was acted on. The mark goes last, so a crash in between leaves it in flight."""
        flight, now = claim.flight, self._clock()
        rules = flight.rules
        changes = [StateChange(Part.HANDLED, flight.item, Seen(now + rules.window, flight.time))]
        if rules.cooldown:
            until = max(now + rules.cooldown, self.store.get(Part.COOLDOWNS, flight.entity) or 0)
            changes.append(StateChange(Part.COOLDOWNS, flight.entity, until))
        if self.store.get(Part.WAITING, flight.item):
            changes.append(StateChange(Part.WAITING, flight.item, None))
        self.store.write(
            [*changes, self._count(flight), StateChange(Part.IN_FLIGHT, claim.nonce, None)]
        )
        self.store.record(Act(now, flight.item, flight.entity, rules))

    def put_back(self, claim: Claim, *, attempted: bool) -> None:
        """It was not acted on, and is due again."""
        flight = claim.flight
        waiting = Seen(self._clock() + flight.rules.window, flight.time)
        self.store.write(
            [
                StateChange(Part.WAITING, flight.item, waiting),
                *([self._count(flight)] if attempted else []),
                StateChange(Part.IN_FLIGHT, claim.nonce, None),
            ]
        )

    def pass_over(self, work: Work) -> None:
        """Count it as handled, with no action."""
        seen = Seen(self._clock() + self._rules.window, work.time)
        self.store.write([StateChange(Part.HANDLED, self.item_keys(work.id)[0], seen)])

    def hold_back(self, work: Work) -> None:
        """Keep it due, wherever the cursor goes."""
        key, now, window = self.item_keys(work.id)[0], self._clock(), self._rules.window
        known, eligible = self.store.get(Part.WAITING, key), max(self.eligible(work.entity), now)
        if known is None or known.until < eligible + window // 2:
            self.store.write([StateChange(Part.WAITING, key, Seen(eligible + window, work.time))])

    def let_go(self, work: Work) -> None:
        keys = (key for key in self.item_keys(work.id) if self.store.get(Part.WAITING, key))
        self.store.write([StateChange(Part.WAITING, key, None) for key in keys])

    def holds(self, part: Part, id: str) -> bool:
        return any(self.store.get(part, key) for key in self.item_keys(id))

    def eligible(self, entity: str) -> int:
        return max(self.store.get(Part.COOLDOWNS, key) or 0 for key in self.entity_keys(entity))

    def attempts(self, entity: str) -> int:
        counters = (
            self.store.get(Part.COUNTERS, f"{key}_attempts") for key in self.entity_keys(entity)
        )
        return max(counter.count if counter else 0 for counter in counters)

    def item_keys(self, id: str) -> tuple[str, str]:
        """The key that we write, and the plain one that a person or another tool may have."""
        return self.store.hash("item", id), id

    def entity_keys(self, entity: str) -> tuple[str, str]:
        return self.store.hash("entity", entity), entity

    def prune(self, floor: int | None = None) -> None:
        """Forget what is past its window, but no item that a cursor at `floor` still offers."""
        self.store.write(list(self._expired(floor)))

    def reset(self) -> None:
        forgotten = (
            StateChange(part, key, None)
            for part in (Part.HANDLED, Part.WAITING)
            for key, _ in self.store.items(part)
        )
        # The cursor goes first: a reset that is cut short then leads to a first run.
        head = StateChange(Part.HEAD, "", Head(last_run=self.head.last_run))
        self.store.write([head, *forgotten], sync=True)

    def _obstacle(self, work: Work, before: str | None = None) -> Obstacle | None:
        limit = self._rules.max_attempts
        if self.holds(Part.HANDLED, work.id):
            return Obstacle.HANDLED
        if any(self._conflicts(work, before)):
            return Obstacle.IN_FLIGHT
        if limit is not None and self.attempts(work.entity) >= limit:
            return Obstacle.MAX_ATTEMPTS
        return Obstacle.COOLDOWN if self.eligible(work.entity) > self._clock() else None

    def _conflicts(self, work: Work, before: str | None = None) -> Iterator[Flight]:
        for nonce, flight in self.store.items(Part.IN_FLIGHT):
            if nonce == before:
                return
            if flight.item in self.item_keys(work.id) or flight.entity in self.entity_keys(
                work.entity
            ):
                yield flight

    def _count(self, flight: Flight) -> StateChange:
        known = self.store.get(Part.COUNTERS, flight.counter)
        for_good = flight.rules.max_attempts or (known and known.until is None)
        until = None if for_good else self._clock() + flight.rules.window
        count = max(flight.attempt, known.count if known else 0)
        return StateChange(Part.COUNTERS, flight.counter, Attempts(count, until))

    def _expired(self, floor: int | None) -> Iterator[StateChange]:
        store, now = self.store, self._clock()
        for key, seen in store.items(Part.HANDLED):
            if seen.until is None:
                yield StateChange(Part.HANDLED, key, Seen(now + self._rules.window, seen.time))
            elif seen.until <= now and (floor is None or seen.time is None or seen.time < floor):
                yield StateChange(Part.HANDLED, key, None)
        for key, seen in store.items(Part.WAITING):
            if seen.until <= now:
                yield StateChange(Part.WAITING, key, None)
        for key, until in store.items(Part.COOLDOWNS):
            if until <= now:
                yield StateChange(Part.COOLDOWNS, key, None)
        for key, attempts in () if self._rules.max_attempts else store.items(Part.COUNTERS):
            if attempts.until is not None and attempts.until <= now:
                yield StateChange(Part.COUNTERS, key, None)
