"""The loop rules, for the steps inside one call or one script. It holds hashes and no payloads.

Only the latest steps are remembered. A forgotten one looks new, so forgetting can miss a loop with
a very long lap, and can never make one up.
"""

from hashlib import blake2b
from itertools import islice, takewhile
from typing import Any, NamedTuple

from lockgroove.core.judge.paths import Tree, closes_loop
from lockgroove.core.judge.state import Node
from lockgroove.core.model.enums import Reason
from lockgroove.core.model.errors import BudgetExhausted, LoopDetected
from lockgroove.core.model.steps import LAP_SHOWN, SUBJECT_SHOWN, Step
from lockgroove.core.policy.compiled import Policy

REMEMBERED = 10_000


class HashedStep(NamedTuple):
    """All that the rules need of a step."""

    branch: bytes
    key: bytes
    type: str
    wiring: str = ""


class _Taken(NamedTuple):
    node: Node
    branch: bytes
    shown: Step


class StepJudge(Tree):
    """Not for sharing between threads."""

    def __init__(self, policy: Policy, rule: str, stall_after: int, hash_key: bytes = b"") -> None:
        self._policy, self._rule, self._stall_after = policy, rule, stall_after
        self._hash = blake2b(key=hash_key, digest_size=16)
        self._taken: dict[int, _Taken] = {}
        self._tips: dict[bytes, Node] = {}
        self._count = 0

    def describe(
        self, type: str, payload: Any, subject: str | None, branch: str | None
    ) -> tuple[HashedStep, Step]:
        """It may change `payload`."""
        normaliser = self._policy.for_type(type).normaliser
        fingerprint = normaliser.fingerprint(payload)
        masked = normaliser.mask_subject(subject) if subject else ""
        key = self._keyed(fingerprint, f"{type}\0{masked}")
        hashed = HashedStep(b"" if branch is None else self._keyed(b"", branch), key, type)
        return hashed, Step(type, subject[:SUBJECT_SHOWN] if subject else None, fingerprint.hex())

    def judge(self, step: HashedStep, shown: Step) -> None:
        """Raises if the step is refused. It then stays off the path, as a refused event does."""
        rules = self._policy.for_type(step.type).rules
        node, earlier, recurs = self._place(step)
        if earlier and not rules.must_deliver:
            if closes_loop(self._rule, self._stall_after, node, recurs=recurs):
                raise LoopDetected(self._lap(node, earlier))
            if rules.repeats is not None and node.key.count - 1 > rules.repeats:
                said = f"{step.type} has been repeated more than {rules.repeats} times"
                raise BudgetExhausted(Reason.REPEATS, said)
        self._add(_Taken(node, step.branch, shown))

    def restore(self, step: HashedStep) -> None:
        """Take in a step that was accepted before a restart."""
        self._add(_Taken(self._place(step)[0], step.branch, Step(step.type, None, "")))

    def get(self, offset: int) -> Node | None:
        taken = self._taken.get(offset)
        return taken.node if taken else None

    def _place(self, step: HashedStep) -> tuple[Node, Node | None, bool]:
        tip = self._tips.get(step.branch)
        is_poll = self._policy.for_type(step.type).rules.repeats is not None
        depth = tip.depth + 1 if tip else 0
        return self.place(step, self._count, depth, tip, poll=is_poll, handler=None)

    def _add(self, taken: _Taken) -> None:
        self._taken[self._count], self._tips[taken.branch] = taken, taken.node
        oldest = self._taken.pop(self._count - REMEMBERED, None)
        if oldest and self._tips[oldest.branch] is oldest.node:
            del self._tips[oldest.branch]
        self._count += 1

    def _lap(self, node: Node, earlier: Node) -> tuple[Step, ...]:
        above = self.upward(self.get(node.parent))
        lap = islice(takewhile(lambda one: one.depth >= earlier.depth, above), LAP_SHOWN)
        return tuple(self._taken[one.offset].shown for one in lap)[::-1]

    def _keyed(self, fixed: bytes, text: str) -> bytes:
        keyed = self._hash.copy()
        keyed.update(fixed + text.encode(errors="surrogatepass"))
        return keyed.digest()
