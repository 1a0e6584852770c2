"""A loop's state, in brief."""

from msgspec import Struct

from lockgroove.core.model.durations import format_time
from lockgroove.jobs.ledger import Ledger
from lockgroove.jobs.records import Part


class InFlight(Struct, frozen=True):
    key: str
    since: str | None


class Known(Struct, frozen=True):
    """What a loop remembers of one name, as an item and as an entity."""

    handled: bool
    waiting: bool
    in_flight: bool
    cooldown_until: str | None
    attempts: int


class LoopStatus(Struct, frozen=True, kw_only=True):
    loop: str
    cursor: str | int | None
    last_run: str | None
    handled: int
    waiting: int
    cooldowns: int
    counters: int
    in_flight: list[InFlight]
    key: Known | None


def status_of(name: str, ledger: Ledger, now: int, key: str | None) -> LoopStatus:
    head, store = ledger.head, ledger.store
    flights = [claim.flight for claim in ledger.claims()]
    known = None
    if key:
        names, eligible = {*ledger.item_keys(key), *ledger.entity_keys(key)}, ledger.eligible(key)
        known = Known(
            ledger.holds(Part.HANDLED, key),
            ledger.holds(Part.WAITING, key),
            any(names & {flight.item, flight.entity} for flight in flights),
            _when(eligible if eligible > now else None),
            ledger.attempts(key),
        )
    return LoopStatus(
        loop=name,
        cursor=_when(head.time) or head.last_id,
        last_run=_when(head.last_run),
        handled=len(store.items(Part.HANDLED)),
        waiting=len(store.items(Part.WAITING)),
        cooldowns=sum(until > now for _, until in store.items(Part.COOLDOWNS)),
        counters=len(store.items(Part.COUNTERS)),
        in_flight=[InFlight(flight.item, _when(flight.since)) for flight in flights],
        key=known,
    )


def _when(time: int | None) -> str | None:
    return None if time is None else format_time(time)
