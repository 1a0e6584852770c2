"""The facts about one event, read from the state before any rule is tried. It writes nothing."""

from math import inf

from msgspec.structs import replace

from lockgroove.core.judge import expiry, revisions
from lockgroove.core.judge.accounts import AccountWindow
from lockgroove.core.judge.paths import Paths, closes_loop
from lockgroove.core.judge.state import (
    NO_EVENT,
    Attempt,
    Lineage,
    State,
    attempt_key,
    lineage_key,
    root_identity_key,
)
from lockgroove.core.model.amounts import NO_AMOUNTS
from lockgroove.core.model.enums import CLAIM, EXPECTATION, LOOP_IN_CALL, SKIPPED_CALL, Reason
from lockgroove.core.model.journal import Stamp, Ticket
from lockgroove.core.model.phases import Phase


class Case:
    # Past 30 attributes Python keeps them in a dict, and each rule reads several.
    __slots__ = (
        *("stamp", "offset", "state", "released_from", "released_at", "pardon", "now", "arrived"),
        *("wiring", "rules", "budget", "is_note", "observed", "must_deliver", "is_never_held"),
        *("cause", "cause_offset", "token_fault", "depth", "first_copy", "identity_key"),
        *("lineage", "expired", "ledger", "account", "charged", "has_spent"),
        *("paths", "parent", "node", "earlier", "recurs", "rounds_of", "most_rounds"),
        *("attempt", "allowance", "answers_attempt"),
    )

    def __init__(
        self,
        stamp: Stamp,
        offset: int,
        state: State,
        *,
        released_from: int | None = None,
        released_at: int | None = None,
        pardon: str | None = None,
        lineage: Lineage | None = None,
    ) -> None:
        """`released_from` is the refused event that this one stands for, and `released_at` when a
        parked one was released. `pardon` is the grant that waives its loop rule and cause check.
        `lineage` keeps a root in the refused event's lineage.
        """
        released, policy = released_from is not None, state.policy
        if stamp.wiring in policy.renames:
            stamp = replace(stamp, wiring=policy.renames[stamp.wiring])
        self.released_from = released_from
        self.released_at = released_at
        self.pardon = pardon
        self.stamp = stamp
        self.offset = offset
        self.state = state
        self.wiring = wiring = policy.wiring(stamp.wiring)
        self.rules = rules = policy.for_type(stamp.type).rules
        self.is_note = stamp.type in policy.version.notes
        self.observed = wiring.mode == "observe" and not self.is_note
        self.must_deliver = rules.must_deliver and not self.is_note
        self.now = state.header.time
        # Windows and ages go by arrival. With a backlog, one raw partition can carry `now` far
        # ahead of another, whose records would then look like a burst.
        first_arrived = stamp.time if released else max(stamp.time, state.header.ticked)
        self.arrived = first_arrived if released_at is None else released_at

        self.charged = NO_AMOUNTS
        """What its verdict is to state."""
        self.has_spent = False
        self.cause: Ticket | None = None
        self.token_fault = stamp.token_fault
        self.expired: Lineage | None = None
        """The lineage as it is stored, if its paths have expired and no tick has said so yet."""
        self.lineage = self._join(first_arrived) or lineage or self._start()
        self.budget = policy.budgets.get(self.lineage.source) or policy.topology.budget
        self.depth = self.cause.depth + 1 if self.cause else 0
        self.cause_offset = self.cause.event if self.cause else NO_EVENT

        self.paths = Paths(state, self.lineage)
        self.parent = self.paths.get(self.cause_offset)
        handler = self._handler()
        self.node, self.earlier, self.recurs = self.paths.place(
            stamp,
            offset,
            self.depth,
            self.parent,
            poll=rules.repeats is not None,
            handler=handler,
        )
        self.rounds_of, self.most_rounds = stamp.wiring, wiring.rounds
        """The wiring whose `rounds` this event is measured against, and that limit."""
        if handler and handler != stamp.wiring and policy.version.counts_outside_calls:
            self._count_outside_call(handler)
        if wiring.rule == "relay":
            self.earlier = self.paths.emitted_by(stamp.wiring, self.earlier)
            self.recurs = self.earlier is not None and self.earlier.depth >= self.node.floor
        self.attempt: Attempt | None = None
        if self.node.attempt != NO_EVENT and lineage is None:
            self.attempt = self._attempt_at(self.node.attempt)
        self.allowance = self.attempt
        """The attempt that has the limits and the counters of its grant."""
        if self.attempt and self.attempt.counted_on != NO_EVENT:
            self.allowance = self._attempt_at(self.attempt.counted_on)
        self.account: AccountWindow | None = None
        if self.lineage.account and not self.attempt:
            self.account = AccountWindow(state, self.lineage.account, self.arrived)
        # What a grant set going is not ordinary traffic, and keeps to the terms that were signed.
        self.is_never_held = self.must_deliver or (
            self.observed and policy.version.observe_delivers_all and not self.attempt
        )
        """Whether it goes out even if it is a resend, or over a budget."""
        self.ledger = self.allowance or self.lineage
        """Where its spending is counted."""
        self.answers_attempt = self.attempt is not None and self.attempt.offset == self.cause_offset
        self.identity_key = (
            self.paths.prefix + b"r" + stamp.identity
            if self.cause
            else root_identity_key(stamp.identity)
        )
        self.first_copy = self._find_first_copy() if stamp.identity and not released else None

    @property
    def is_first_output(self) -> bool:
        """Of an attempt. A grant covers it, whatever the allowance."""
        return self.answers_attempt and not (
            self.attempt and self.attempt.accepts_any and self.attempt.phase is Phase.ACCEPTED
        )

    @property
    def is_loop_in_call(self) -> bool:
        return self.is_note and self.stamp.type == LOOP_IN_CALL

    @property
    def is_free(self) -> bool:
        """Whether it is a note that stands for no output, and so pays no `charge`."""
        return self.stamp.type in (SKIPPED_CALL, EXPECTATION) or self.is_loop_in_call

    @property
    def cause_fault(self) -> Reason | None:
        if self.pardon or self.answers_attempt:
            return None
        if self.wiring.kind == "source" and not self.is_note:
            return None
        if self.stamp.type == CLAIM:
            return self.token_fault or Reason.BAD_CLAIM
        if self.cause is None:
            may_start = self.wiring.may_start_lineages and not self.is_note
            return self.token_fault or (None if may_start else Reason.MISSING_CAUSE)
        # Once the paths have expired, the cause's type is no longer known.
        if self.parent and not self.state.policy.consumes(self.stamp.wiring, self.parent.type):
            return Reason.CAUSE_NOT_CONSUMED
        return None

    @property
    def loops(self) -> bool:
        if self.pardon or self.answers_attempt or self.earlier is None:
            return False
        wiring, node = self.wiring, self.node
        return closes_loop(
            wiring.rule, wiring.stall_after, node, recurs=self.recurs
        ) and not revisions.overturn(self.state, self.paths, node, self.earlier)

    def _handler(self) -> str | None:
        """The handler that led to this event, if one did so directly."""
        stamp, parent, policy = self.stamp, self.parent, self.state.policy
        if self.wiring.kind == "handler":
            return stamp.wiring
        if stamp.through or not (stamp.via and parent):
            return stamp.through and policy.current_name(stamp.through)
        # It went from one source to another with no event between, so some consumer carried it.
        from_source = policy.wiring(parent.wiring).kind == "source"
        return policy.sole_consumer(parent.type) if from_source else None

    def _count_outside_call(self, handler: str) -> None:
        """The handler emitted nothing on this path, so the event that came back stands for it."""
        rounds, limit = self.node.rounds, self.state.policy.wiring(handler).rounds
        rounds[handler] = rounds.get(handler, 0) + 1
        is_past_its_own = rounds[self.stamp.wiring] > (self.wiring.rounds or inf)
        if limit and not is_past_its_own:
            self.rounds_of, self.most_rounds = handler, limit

    def only_observes(self, reason: Reason) -> bool:
        """Whether the wiring that has this rule of its own is in observe mode."""
        if reason is Reason.ROUNDS and self.rounds_of != self.stamp.wiring:
            return self.observed or self.state.policy.wiring(self.rounds_of).mode == "observe"
        return self.observed

    def _attempt_at(self, offset: int) -> Attempt | None:
        attempt = self.state.read(attempt_key(self.lineage.root, offset), Attempt)
        if attempt and self.state.policy.renames:
            named = self.state.policy.current_name
            attempt.target, attempt.then = named(attempt.target), tuple(map(named, attempt.then))
        return attempt

    def _start(self) -> Lineage:
        lineage = Lineage(self.offset, active=self.now)
        if self.state.policy.version.stops_calls:
            lineage.source, lineage.account = self.stamp.wiring, self.stamp.account or b""
            lineage.started = self.arrived
        return lineage

    def _join(self, first_arrived: int) -> Lineage | None:
        ticket, state = self.stamp.cause, self.state
        if ticket is None:
            return None
        lineage = state.read(lineage_key(ticket.root), Lineage)
        # A token that was good when its event was parked does not expire during the wait.
        if lineage is None or first_arrived - ticket.issued > state.policy.topology.token_lifetime:
            self.token_fault = Reason.EXPIRED_CAUSE
            return None
        if expiry.paths_are_stale(state, lineage, self.arrived):
            self.expired, lineage = lineage, expiry.without_paths(lineage)
        self.cause = ticket
        return lineage

    def _find_first_copy(self) -> int | None:
        first = self.state.read(self.identity_key, int)
        if first is None or self.cause:
            return first
        # A root is remembered as long as its paths are, whether or not a tick has come by yet.
        lineage = self.state.read(lineage_key(first), Lineage)
        forgotten = (
            lineage is None
            or expiry.has_ended(self.state, lineage, self.arrived)
            or expiry.paths_are_stale(self.state, lineage, self.arrived)
        )
        return None if forgotten else first
