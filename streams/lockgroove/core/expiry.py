"""Forgetting, by journalled ticks and a time-ordered index, so that every replica forgets alike."""

from collections.abc import Iterator

from lockgroove.core.state import (
    Attempt,
    Lineage,
    State,
    lineage_key,
    paths_prefix,
    root_identity_key,
    subject_key,
    u64,
)
from lockgroove.core.store import after_prefix

WORK_PER_TICK = 10_000
"""Keys that one tick may delete. What is left stays due, and draws another tick."""

_TIMERS = b"t"
_REVIEW_LINEAGE = b"l"
_PURGE_PREFIX = b"p"
_FORGET_VISIT = b"v"
_CALL_DEADLINE = b"d"


def _timer(due: int, chore: bytes, argument: bytes) -> bytes:
    return _TIMERS + u64(due) + chore + argument


def next_due(state: State) -> int | None:
    first = state.store.keys(_TIMERS, after_prefix(_TIMERS), 1)
    return int.from_bytes(first[0][1:9]) if first else None


def schedule_review(state: State, lineage: Lineage) -> None:
    """Set the lineage's one timer. Activity does not move it: the review finds that out."""
    if lineage.timer:
        state.store.delete(_timer(lineage.timer, _REVIEW_LINEAGE, u64(lineage.root)))
    topology = state.policy.topology
    wait = topology.token_lifetime
    if lineage.has_paths and not lineage.holds_refusal:
        wait = min(wait, topology.retention)
    lineage.timer = lineage.active + wait + 1
    state.store.put(_timer(lineage.timer, _REVIEW_LINEAGE, u64(lineage.root)), b"\x01")


def schedule_forgetting(state: State, due: int, subject: bytes, number: int) -> None:
    state.store.put(_timer(due, _FORGET_VISIT, u64(number) + subject), b"\x01")


def schedule_deadline(state: State, root: int, attempt: Attempt) -> None:
    state.store.put(_deadline_timer(root, attempt), b"\x01")


def cancel_deadline(state: State, root: int, attempt: Attempt) -> None:
    state.store.delete(_deadline_timer(root, attempt))


def _deadline_timer(root: int, attempt: Attempt) -> bytes:
    return _timer(attempt.due + 1, _CALL_DEADLINE, u64(root) + u64(attempt.offset))


def has_ended(state: State, lineage: Lineage, now: int) -> bool:
    """Whether every token of the lineage has expired."""
    return now - lineage.active > state.policy.topology.token_lifetime


def paths_are_stale(state: State, lineage: Lineage, now: int) -> bool:
    idle = now - lineage.active > state.policy.topology.retention
    return idle and lineage.has_paths and not lineage.holds_refusal


def drop_paths(state: State, lineage: Lineage) -> None:
    _purge_later(state, lineage, paths_prefix(lineage))
    lineage.era += 1
    lineage.has_paths = False


def sweep(state: State, now: int) -> Iterator[tuple[int, int]]:
    """Do what is due. Yields the root and offset of each attempt whose deadline has passed."""
    work = WORK_PER_TICK
    while work > 0 and (timers := state.store.keys(_TIMERS, _TIMERS + u64(now + 1), 256)):
        for timer in timers:
            chore, argument = timer[9:10], timer[10:]
            work -= 1
            if chore == _REVIEW_LINEAGE:
                _review(state, int.from_bytes(argument), now)
            elif chore == _CALL_DEADLINE:
                yield int.from_bytes(argument[:8]), int.from_bytes(argument[8:])
            elif chore == _FORGET_VISIT:
                _forget_visit(state, argument[8:], int.from_bytes(argument[:8]))
            else:
                work -= _purge(state, argument, max(work, 0))
                if work <= 0:
                    return  # The timer stays, as the prefix may hold more.
            state.store.delete(timer)


def _review(state: State, root: int, now: int) -> None:
    lineage = state.read(lineage_key(root), Lineage)
    if lineage is None:
        return
    if has_ended(state, lineage, now):
        state.store.delete(lineage_key(root))
        _purge_later(state, lineage, lineage_key(root))
        return
    if paths_are_stale(state, lineage, now):
        drop_paths(state, lineage)
    schedule_review(state, lineage)
    state.write(lineage_key(root), lineage)


def _purge_later(state: State, lineage: Lineage, prefix: bytes) -> None:
    state.store.put(_timer(0, _PURGE_PREFIX, prefix), b"\x01")
    identity = root_identity_key(lineage.identity)
    # A later root may have taken the identity over.
    if lineage.identity and state.read(identity, int) == lineage.root:
        state.store.delete(identity)
    lineage.identity = b""


def _purge(state: State, prefix: bytes, limit: int) -> int:
    keys = state.store.keys(prefix, after_prefix(prefix), limit)
    for key in keys:
        state.store.delete(key)
    return len(keys)


def _forget_visit(state: State, subject: bytes, number: int) -> None:
    head = subject_key(subject)
    state.store.delete(head + u64(number))
    if state.read(head, int) == number + 1:
        state.store.delete(head)
