"""A loop's state, in brief."""

from msgspec import Struct, field

from lockgroove.core.model.durations import format_time
from lockgroove.jobs.ledger import Ledger
from lockgroove.jobs.records import Part


class InFlight(Struct, frozen=True):
    key: str
    since: str | None
    interrupted: bool = False
    """False if a run may still be acting on it."""


class OpenWork(Struct, frozen=True):
    key: str
    since: str | None


class Known(Struct, frozen=True):
    """What a loop remembers of one name, as an item and as an entity."""

    handled: bool
    waiting: bool
    in_flight: bool
    cooldown_until: str | None
    attempts: int
    open: bool = False
    dropped: str | None = None
    """When `max_attempts` last dropped one of its items."""


class LoopStatus(Struct, frozen=True, kw_only=True):
    loop: str
    cursor: str | int | None
    last_run: str | None
    handled: int
    waiting: int
    cooldowns: int
    counters: int
    in_flight: list[InFlight]
    open: list[OpenWork] = field(default_factory=list)
    key: Known | None


def status_of(name: str, ledger: Ledger, now: int, key: str | None) -> LoopStatus:
    head, store = ledger.head, ledger.store
    left = {claim.nonce for claim in ledger.left_in_flight()}
    known = None
    if key:
        flights, eligible = [claim.flight for claim in ledger.claims_on(key)], ledger.eligible(key)
        drops = (one.dropped for one in ledger.counters_of(key).values() if one.dropped)
        known = Known(
            ledger.holds(Part.HANDLED, key),
            ledger.holds(Part.WAITING, key),
            any(not flight.is_open for flight in flights),
            _when(eligible if eligible > now else None),
            ledger.attempts(key),
            any(flight.is_open for flight in flights),
            _when(max(drops, default=None)),
        )
    return LoopStatus(
        loop=name,
        cursor=_when(head.time) or head.last_id,
        last_run=_when(head.last_run),
        handled=len(store.items(Part.HANDLED)),
        waiting=len(store.items(Part.WAITING)),
        cooldowns=sum(until > now for _, until in store.items(Part.COOLDOWNS)),
        counters=len(store.items(Part.COUNTERS)),
        in_flight=[
            InFlight(flight.item, _when(flight.since), nonce in left)
            for nonce, flight in ledger.claims()
            if not flight.is_open
        ],
        open=open_work_of(ledger),
        key=known,
    )


def open_work_of(ledger: Ledger) -> list[OpenWork]:
    return [OpenWork(flight.item, _when(flight.since)) for _, flight in ledger.open_work()]


def _when(time: int | None) -> str | None:
    return None if time is None else format_time(time)
