"""What a handler remembers, where its wiring declares `cooldown` or `max_attempts`."""

from collections.abc import Callable
from threading import Lock

from lockgroove.core.durations import HOUR, SECOND
from lockgroove.core.policy import Policy
from lockgroove.core.words import Reason
from lockgroove.runtime.handler import Invocation
from lockgroove.runtime.loops.ledger import Claim, Clock, Ledger, Obstacle, Work
from lockgroove.runtime.loops.records import Rules
from lockgroove.runtime.loops.stores import Store
from lockgroove.wire.envelopes import Judged

PATIENCE = 30 * SECOND
"""How long an event waits for another call about its subject."""


class Memory:
    def __init__(self, open_store: Callable[[str], Store], clock: Clock) -> None:
        self._open_store = open_store
        self._clock = clock
        self._stores: dict[str, Store] = {}
        self._pruned: dict[str, int] = {}
        self._claims: dict[Invocation, tuple[Ledger, Claim]] = {}
        self._lock = Lock()

    def admit(self, invocation: Invocation, judged: Judged, policy: Policy) -> bool:
        """Whether to call the handler. If not, the invocation's outputs say why."""
        (verdict, _, record), name = judged, invocation.handler.wiring
        wiring, settings = policy.wiring(name), policy.for_type(record.type or "")
        if not (wiring.cooldown or wiring.max_attempts) or settings.rules.must_deliver:
            return True
        rules = Rules(policy.topology.retention, wiring.cooldown, wiring.max_attempts)
        ledger = Ledger(self._store(name), rules, self._clock, PATIENCE)
        if self._clock() - self._pruned.get(name, 0) > HOUR:
            self._pruned[name] = self._clock()
            ledger.store.refresh()
            ledger.prune()
        subject = settings.normaliser.mask_subject(record.subject) if record.subject else None
        entity = subject or (record.key or b"").decode(errors="backslashreplace") or verdict.event
        found = ledger.begin(Work(verdict.event, entity))
        if isinstance(found, Claim):
            self._claims[invocation] = ledger, found
        elif found is not Obstacle.HANDLED:
            invocation.skipped = Reason(found)
        return isinstance(found, Claim)

    def settle(self, invocation: Invocation, *, attempted: bool = True) -> None:
        """Call it once the outputs are in Kafka: a crash before that leaves the call in flight."""
        if held := self._claims.pop(invocation, None):
            ledger, claim = held
            if invocation.error is None:
                ledger.finish(claim)
            else:
                ledger.put_back(claim, attempted=attempted)

    def _store(self, wiring: str) -> Store:
        with self._lock:
            if wiring not in self._stores:
                self._stores[wiring] = self._open_store(wiring)
            return self._stores[wiring]
