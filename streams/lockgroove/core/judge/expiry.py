"""Forgetting, by journalled ticks and a time-ordered index, so that every replica forgets alike."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from lockgroove.core.judge import accounts
from lockgroove.core.judge.state import (
    Attempt,
    Lineage,
    State,
    lineage_key,
    paths_prefix,
    root_identity_key,
    subject_key,
)
from lockgroove.core.model.permits import LEASE
from lockgroove.core.model.store import after_prefix, u64
from lockgroove.core.timers import Timer

WORK_PER_TICK = 10_000
"""Keys that one tick may delete. What is left stays due, and draws another tick."""

# A timer's name is one of these, and then its argument.
_REVIEW_LINEAGE = b"l"
_PURGE_PREFIX = b"p"
_FORGET_WINDOW_ENTRY = b"v"
_CALL_DEADLINE = b"d"
_END_LEASE = b"e"


class Deadline(NamedTuple):
    root: int
    attempt: int


class LeaseEnd(NamedTuple):
    root: int
    name: bytes
    """The try's: see `tries`."""


def schedule_review(state: State, lineage: Lineage, not_before: int = 0) -> None:
    """Set the lineage's one timer. Activity does not move it: the review finds that out."""
    name = _REVIEW_LINEAGE + u64(lineage.root)
    if lineage.timer:
        state.timers.cancel(lineage.timer, name)
    topology = state.policy.topology
    wait = topology.token_lifetime
    if lineage.has_paths and not lineage.keeps_paths:
        wait = min(wait, topology.retention)
    lineage.timer = max(lineage.active + wait + 1, not_before)
    state.timers.set(lineage.timer, name)


def schedule_forgetting(state: State, due: int, subject: bytes, number: int) -> None:
    state.timers.set(due, _FORGET_WINDOW_ENTRY + u64(number) + subject)


def schedule_deadline(state: State, root: int, attempt: Attempt) -> None:
    state.timers.set(*_deadline_timer(root, attempt))


def cancel_deadline(state: State, root: int, attempt: Attempt) -> None:
    state.timers.cancel(*_deadline_timer(root, attempt))


def _deadline_timer(root: int, attempt: Attempt) -> Timer:
    return Timer(attempt.due + 1, _CALL_DEADLINE + u64(root) + u64(attempt.offset))


def lease_timer(root: int, name: bytes, due: int) -> Timer:
    return Timer(due + 1, _END_LEASE + u64(root) + name)


def has_ended(state: State, lineage: Lineage, now: int) -> bool:
    """Whether every token of the lineage has expired."""
    return now - lineage.active > state.policy.topology.token_lifetime


def paths_are_stale(state: State, lineage: Lineage, now: int) -> bool:
    idle = now - lineage.active > state.policy.topology.retention
    return idle and lineage.has_paths and not lineage.keeps_paths


def without_paths(lineage: Lineage) -> Lineage:
    """The lineage in a new era, which hides its paths at once. `purge_paths` deletes them."""
    return replace(lineage, era=lineage.era + 1, has_paths=False, identity=b"")


def purge_paths(state: State, lineage: Lineage) -> None:
    _purge_later(state, lineage, paths_prefix(lineage))


def sweep(state: State, now: int) -> Iterator[Deadline | LeaseEnd]:
    """Do what is due, and yield what is for the rules to do."""
    work = WORK_PER_TICK
    while work > 0 and (timers := state.timers.due_by(now, 256)):
        for timer in timers:
            task, argument = timer.name[:1], timer.name[1:]
            work -= 1
            if task == _REVIEW_LINEAGE:
                _review(state, int.from_bytes(argument), now)
            elif task == _CALL_DEADLINE:
                yield Deadline(int.from_bytes(argument[:8]), int.from_bytes(argument[8:]))
            elif task == _END_LEASE:
                yield LeaseEnd(int.from_bytes(argument[:8]), argument[8:])
            elif task == accounts.REVIEW:
                accounts.AccountWindow(state, argument, now).review()
            elif task == _FORGET_WINDOW_ENTRY:
                _forget_window_entry(state, argument[8:], int.from_bytes(argument[:8]))
            else:
                work -= _purge(state, argument, max(work, 0))
                if work <= 0:
                    return  # The timer stays, as the prefix may hold more.
            state.timers.cancel(*timer)


def _review(state: State, root: int, now: int) -> None:
    lineage = state.read(lineage_key(root), Lineage)
    if lineage is None:
        return
    # A try that is open may hold part of an account, which outlives the lineage.
    if has_ended(state, lineage, now) and not lineage.open_tries:
        state.store.delete(lineage_key(root))
        _purge_later(state, lineage, lineage_key(root))
        return
    if paths_are_stale(state, lineage, now):
        purge_paths(state, lineage)
        lineage = without_paths(lineage)
    schedule_review(state, lineage, now + LEASE if lineage.open_tries else 0)
    state.write(lineage_key(root), lineage)


def _purge_later(state: State, lineage: Lineage, prefix: bytes) -> None:
    state.timers.set(0, _PURGE_PREFIX + prefix)
    identity = root_identity_key(lineage.identity)
    # A later root may have taken the identity over.
    if lineage.identity and state.read(identity, int) == lineage.root:
        state.store.delete(identity)


def _purge(state: State, prefix: bytes, limit: int) -> int:
    keys = state.store.keys(prefix, after_prefix(prefix), limit)
    for key in keys:
        state.store.delete(key)
    return len(keys)


def _forget_window_entry(state: State, subject: bytes, number: int) -> None:
    head = subject_key(subject)
    state.store.delete(head + u64(number))
    if state.read(head, int) == number + 1:
        state.store.delete(head)
