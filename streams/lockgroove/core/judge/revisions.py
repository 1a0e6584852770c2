"""Corrections to the policy reach the lineages that are already under way.

A path was built under the policies of its time, and holds only hashes. So where a later policy
declares a poll, or tells more payloads apart, a match with an older event is no longer proof.
"""

from itertools import takewhile

from lockgroove.core.fingerprint.patterns import name_matches
from lockgroove.core.judge.paths import Paths
from lockgroove.core.judge.state import REVISIONS_KEY, Node, Revisions, State
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.topology import TypeRules

_LEAVE_OUT = ("ignore", "masks", "unordered", "subject_masks")
_READING = (
    *("type", "type_from", "type_when", "subject_from", "subject_from_key"),
    *("content_type", "decode", "split"),
)


def record(state: State, before: Policy, offset: int) -> None:
    """Note what the policy that was just adopted at `offset` has corrected."""
    after = state.policy
    if not after.version.revises_paths:
        return
    known = state.read(REVISIONS_KEY, Revisions) or Revisions()
    for pattern in {**before.topology.types, **after.topology.types}:
        old, new = before.for_type(pattern).rules, after.for_type(pattern).rules
        if old.repeats is None and new.repeats is not None:
            known.polls = offset
        if _tells_more_apart(old, new):
            known.types[pattern] = offset
    for name, was in before.topology.wirings.items():
        now = after.topology.wirings.get(after.current_name(name), was)
        if any(getattr(was, key) != getattr(now, key) for key in _READING):
            known.wirings[name] = offset
    if known != Revisions():
        state.write(REVISIONS_KEY, known)


def overturn(state: State, paths: Paths, node: Node, earlier: Node) -> bool:
    """Whether a correction since `earlier` was judged means that `node` may not repeat it."""
    known, policy = state.read(REVISIONS_KEY, Revisions), state.policy
    if known is None:
        return False
    types = (pattern for pattern, at in known.types.items() if at > earlier.offset)
    wirings = {
        policy.current_name(name) for name, at in known.wirings.items() if at > earlier.offset
    }
    if wirings & {node.wiring, earlier.wiring} or any(name_matches(p, node.type) for p in types):
        return True
    lap = takewhile(lambda one: one.depth > earlier.depth, paths.upward(node))
    return known.polls > earlier.offset and any(
        policy.for_type(one.type).rules.repeats is not None for one in lap
    )


def _tells_more_apart(old: TypeRules, new: TypeRules) -> bool:
    counts_more = bool(old.only) and not (new.only and set(new.only) <= set(old.only))
    return counts_more or any(
        one not in getattr(new, key) for key in _LEAVE_OUT for one in getattr(old, key)
    )
