"""Released names that nothing in the package uses any more."""

from typing import Any

from msgspec.structs import asdict

from lockgroove.core.alarms.omissions import LeftOut, Omission
from lockgroove.core.judge import expiry
from lockgroove.core.judge.state import Lineage, State
from lockgroove.core.model.releases import Unjudged
from lockgroove.kafka.control import Controls
from lockgroove.kafka.releases import release_parked
from lockgroove.storage.rocksdb import Replica

STATE_VERSION = 1
ATTRIBUTE_HEADERS = ("ce_id", "ce_source", "ce_type", "ce_subject")


class ScratchStore:
    """A `Replica` is a store by itself now."""

    def __init__(self, replica: Replica) -> None:
        self.get, self.put = replica.get, replica.put
        self.delete, self.keys = replica.delete, replica.keys


def drop_paths(state: State, lineage: Lineage) -> None:
    expiry.purge_paths(state, lineage)
    for name, value in asdict(expiry.without_paths(lineage)).items():
        setattr(lineage, name, value)


def next_due(state: State) -> int | None:
    return state.timers.next_due()


def left_out(counted: Any, still_counted: Any) -> LeftOut:
    found = Omission(counted, still_counted, None).kind()
    return "data" if found == "unknown" else found


def release(controls: Controls, wiring: str, timeout: float) -> tuple[int, int]:
    endings = release_parked(controls, wiring, timeout)
    gone = sum(one.outcome == Unjudged.GONE for one in endings)
    return len(endings) - gone, gone
