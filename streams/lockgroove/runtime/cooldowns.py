"""Enforces a handler wiring's `cooldown` and `max_attempts`, on a standing loop's ledger."""

from collections.abc import Callable
from enum import Enum, auto
from threading import Lock

from lockgroove.core.model.durations import HOUR, SECOND
from lockgroove.core.model.enums import Reason
from lockgroove.jobs.ledger import Claim, Clock, Ledger, Obstacle, Work
from lockgroove.jobs.records import Rules
from lockgroove.jobs.stores import LoopStore
from lockgroove.runtime.invocation import Invocation

PATIENCE = 30 * SECOND
"""How long an event waits for another call about its subject."""
ASK_AGAIN_AFTER = 20


class Admission(Enum):
    CALL = auto()
    SKIP = auto()
    """The invocation's outputs say why."""
    WAIT = auto()


class Cooldowns:
    def __init__(self, open_store: Callable[[str], LoopStore], clock: Clock) -> None:
        self._open_store = open_store
        self._clock = clock
        self._stores: dict[str, LoopStore] = {}
        self._pruned: dict[str, int] = {}
        self._claims: dict[Invocation, tuple[Ledger, Claim]] = {}
        self._lock = Lock()

    def admit(self, invocation: Invocation) -> Admission:
        verdict, _, record = invocation.judged
        policy, name = invocation.policy, invocation.handler.wiring
        wiring, settings = policy.wiring(name), policy.for_type(record.type or "")
        if not (wiring.cooldown or wiring.max_attempts) or settings.rules.must_deliver:
            return Admission.CALL
        rules = Rules(policy.topology.retention, wiring.cooldown, wiring.max_attempts)
        name = policy.topology.first_name(name)
        ledger = Ledger(self._store(name), rules, self._clock, PATIENCE)
        if self._clock() - self._pruned.get(name, 0) > HOUR:
            self._pruned[name] = self._clock()
            ledger.store.refresh()
            ledger.prune()
        subject = settings.normaliser.mask_subject(record.subject) if record.subject else None
        entity = subject or (record.key or b"").decode(errors="backslashreplace") or verdict.event
        work, since = Work(verdict.event, entity), invocation.waiting_since
        if since is not None:
            ledger.store.refresh()
        found = ledger.begin_at_once(work)
        if isinstance(found, Claim):
            self._claims[invocation] = ledger, found
            return Admission.CALL
        if found is Obstacle.IN_FLIGHT and ledger.may_soon_be_free(work):
            invocation.waiting_since = self._clock() if since is None else since
            if self._clock() - invocation.waiting_since < PATIENCE:
                return Admission.WAIT
        if found is not Obstacle.HANDLED:
            invocation.skipped = Reason(found)
        return Admission.SKIP

    def settle(self, invocation: Invocation, *, attempted: bool = True) -> None:
        """Call it once the outputs are in Kafka: a crash before that leaves the call in flight."""
        if held := self._claims.pop(invocation, None):
            ledger, claim = held
            if invocation.is_decided and not invocation.tries:
                ledger.put_back(claim, attempted=False)
            elif invocation.error is None:
                ledger.finish(claim)
            else:
                ledger.put_back(claim, attempted=attempted)

    def _store(self, wiring: str) -> LoopStore:
        with self._lock:
            if wiring not in self._stores:
                self._stores[wiring] = self._open_store(wiring)
            return self._stores[wiring]
