"""Released names that nothing in the package uses any more."""

from msgspec.structs import asdict

from lockgroove.core.judge import expiry
from lockgroove.core.judge.state import Lineage, State
from lockgroove.storage.rocksdb import Replica

STATE_VERSION = 1


class ScratchStore:
    """A `Replica` is a store by itself now."""

    def __init__(self, replica: Replica) -> None:
        self.get, self.put = replica.get, replica.put
        self.delete, self.keys = replica.delete, replica.keys


def drop_paths(state: State, lineage: Lineage) -> None:
    expiry.purge_paths(state, lineage)
    for name, value in asdict(expiry.without_paths(lineage)).items():
        setattr(lineage, name, value)
