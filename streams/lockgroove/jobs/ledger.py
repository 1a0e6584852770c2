"""The rules of acting once, the same for every store and for handlers and scheduled loops alike."""

import secrets
import time
from collections.abc import Callable, Container, Iterator
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from lockgroove.core.model.durations import MINUTE
from lockgroove.jobs.records import (
    Act,
    Attempts,
    Flight,
    Head,
    Part,
    Rules,
    Seen,
    StateChange,
    is_hash,
)
from lockgroove.jobs.stores import LoopStore

Clock = Callable[[], int]

_COUNTER = "_attempts"
_DROP_NOTED_EVERY = MINUTE  # so that a flood about one entity is not a flood of writes


class Work(NamedTuple):
    """An item, as its source names it."""

    id: str
    entity: str
    time: int | None = None


class Obstacle(StrEnum):
    HANDLED = "handled"
    IN_FLIGHT = "in-flight"
    """An action that is not settled, or open work."""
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

    def claims_on(self, key: str) -> list[Claim]:
        """Those whose id, entity or stored key it is."""
        names = {*self.item_keys(key), *self.entity_keys(key)}
        return [one for one in self.claims() if names & {one.flight.item, one.flight.entity}]

    def open_work(self) -> list[Claim]:
        return [one for one in self.claims() if one.flight.is_open]

    def left_in_flight(self, abandoned: Container[str] = ()) -> list[Claim]:
        """The actions that no living writer is likely to settle, as with the `abandoned` nonces."""
        recent = self._clock() - self._patience
        claims = (one for one in self.claims() if not one.flight.is_open)
        return [
            one
            for one in claims
            if self.store.exclusive or one.nonce in abandoned or (one.flight.since or 0) <= recent
        ]

    def begin(self, work: Work) -> Claim | Obstacle:
        """Mark the work as in flight, unless something stands in its way. It may wait a while."""
        deadline = time.monotonic() + self._patience / 1000
        while (found := self.begin_at_once(work)) is Obstacle.IN_FLIGHT:
            if time.monotonic() >= deadline or not self.may_soon_be_free(work):
                break
            time.sleep(0.02)
            self.store.refresh()
        return found

    def conflicts(self, work: Work, before: str | None = None) -> Iterator[Flight]:
        for nonce, flight in self.store.items(Part.IN_FLIGHT):
            if nonce == before:
                return
            if flight.item in self.item_keys(work.id) or flight.entity in self.entity_keys(
                work.entity
            ):
                yield flight

    def may_soon_be_free(self, work: Work) -> bool:
        """Whether every action that is in its way is recent enough to be waited for."""
        return all(
            not flight.is_open and self._clock() - (flight.since or 0) <= self._patience
            for flight in self.conflicts(work)
        )

    def begin_at_once(self, work: Work) -> Claim | Obstacle:
        """`begin`, with no waiting."""
        found = self._mark(work)
        if found is Obstacle.MAX_ATTEMPTS:
            self._note_drop(work.entity)
        return found

    def finish(self, claim: Claim, *, stay_open: bool = False) -> None:
        """It was acted on. The mark goes last, so a crash in between leaves it in flight."""
        flight, now = claim.flight, self._clock()
        rules = flight.rules
        changes = [StateChange(Part.HANDLED, flight.item, Seen(now + rules.window, flight.time))]
        if rules.cooldown:
            until = max(now + rules.cooldown, self.store.get(Part.COOLDOWNS, flight.entity) or 0)
            changes.append(StateChange(Part.COOLDOWNS, flight.entity, until))
        if self.store.get(Part.WAITING, flight.item):
            changes.append(StateChange(Part.WAITING, flight.item, None))
        mark = replace(flight, since=now, opened=True) if stay_open else None
        self.store.write(
            [*changes, self._count(flight), StateChange(Part.IN_FLIGHT, claim.nonce, mark)]
        )
        self.store.record(Act(now, flight.item, flight.entity, rules))

    def open(self, key: str) -> Flight | None:
        """Mark work that began elsewhere as open. Returns what was there first, if anything was."""
        if earlier := self.claims_on(key):
            return earlier[0].flight
        item, entity, nonce = self.item_keys(key)[0], self.entity_keys(key)[0], secrets.token_hex(8)
        if is_hash(key):  # a stored key, as `show` or `report` printed it
            item = entity = key
        flight = Flight(item, entity, entity + _COUNTER, 0, self._rules, self._clock(), opened=True)
        self.store.write([StateChange(Part.IN_FLIGHT, nonce, flight)], sync=True)
        for other in self.claims_on(key)[:1]:
            if other.nonce != nonce:
                self.store.write([StateChange(Part.IN_FLIGHT, nonce, None)])
                return other.flight
        return None

    def close(self, claim: Claim, *, due_again: bool = False) -> None:
        """End open work. It is no new action, so no cooldown starts and no attempt is counted."""
        flight, changes = claim.flight, []
        if not due_again:
            # The work may have outlasted its window, which the next pruning starts afresh.
            held = {key: self.store.get(Part.WAITING, key) for key in self.item_keys(flight.item)}
            appeared = next((seen.time for seen in held.values() if seen), flight.time)
            changes.append(StateChange(Part.HANDLED, flight.item, Seen(None, appeared)))
            changes += [StateChange(Part.WAITING, key, None) for key in held if held[key]]
        elif flight.attempt:  # Otherwise no run acted on it, and there is nothing to undo.
            waiting = Seen(self._clock() + flight.rules.window, flight.time)
            changes.append(StateChange(Part.WAITING, flight.item, waiting))
            changes.append(StateChange(Part.HANDLED, flight.item, None))
        self.store.write([*changes, StateChange(Part.IN_FLIGHT, claim.nonce, None)], sync=True)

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
        return max((counter.count for counter in self.counters_of(entity).values()), default=0)

    def counters_of(self, entity: str) -> dict[str, Attempts]:
        """By the entity's stored keys: it may have a plain counter as well as ours."""
        keys = self.entity_keys(entity)
        return {key: one for key in keys if (one := self.store.get(Part.COUNTERS, key + _COUNTER))}

    def dropped(self) -> dict[str, Attempts]:
        """The counters of the entities that `max_attempts` dropped, by stored key."""
        counters = self.store.items(Part.COUNTERS)
        return {key.removesuffix(_COUNTER): one for key, one in counters if one.dropped}

    def clear_counter(self, entity: str) -> None:
        keys = self.counters_of(entity)
        self.store.write(
            [StateChange(Part.COUNTERS, key + _COUNTER, None) for key in keys], sync=True
        )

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

    def _mark(self, work: Work) -> Claim | Obstacle:
        obstacle = self._obstacle(work)
        if obstacle in (Obstacle.IN_FLIGHT, Obstacle.MAX_ATTEMPTS) and not self.store.exclusive:
            self.store.refresh()  # A person may have lifted it since we last looked.
            obstacle = self._obstacle(work)
        if obstacle:
            return obstacle
        entity, plain = self.entity_keys(work.entity)
        counted = plain if self.store.get(Part.COUNTERS, plain + _COUNTER) else entity
        attempt = self.attempts(work.entity) + 1
        item, nonce = self.item_keys(work.id)[0], secrets.token_hex(8)
        flight = Flight(
            item, entity, counted + _COUNTER, attempt, self._rules, self._clock(), work.time
        )
        self.store.write([StateChange(Part.IN_FLIGHT, nonce, flight)], sync=True)
        if self.store.exclusive:
            return Claim(nonce, flight)
        # Others may have marked it too. The earliest mark wins, and that is known only now.
        obstacle = self._obstacle(work, before=nonce)
        if obstacle or self.attempts(work.entity) + 1 != attempt:
            self.store.write([StateChange(Part.IN_FLIGHT, nonce, None)])
            return obstacle or self._mark(work)
        return Claim(nonce, flight)

    def _obstacle(self, work: Work, before: str | None = None) -> Obstacle | None:
        limit = self._rules.max_attempts
        if self.holds(Part.HANDLED, work.id):
            return Obstacle.HANDLED
        if any(self.conflicts(work, before)):
            return Obstacle.IN_FLIGHT
        if limit is not None and self.attempts(work.entity) >= limit:
            return Obstacle.MAX_ATTEMPTS
        return Obstacle.COOLDOWN if self.eligible(work.entity) > self._clock() else None

    def _note_drop(self, entity: str) -> None:
        counters, now = self.counters_of(entity), self._clock()
        for key in sorted(counters, key=lambda key: counters[key].count)[-1:]:
            if now - (counters[key].dropped or 0) >= _DROP_NOTED_EVERY:
                noted = replace(counters[key], dropped=now)
                self.store.write([StateChange(Part.COUNTERS, key + _COUNTER, noted)])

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
