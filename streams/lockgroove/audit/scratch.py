"""Throwaway state on disk, so that judging a journal again takes the same memory at any length."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from lockgroove.core.judge import judge
from lockgroove.core.judge.state import State
from lockgroove.core.model.journal import Control, PolicyChange
from lockgroove.process.open_files import raise_open_file_limit
from lockgroove.storage.rocksdb import Checkpoint, Replica

_STEPS_IN_MEMORY = 10_000


class Scratch:
    def __init__(self) -> None:
        raise_open_file_limit()
        self._temporary = TemporaryDirectory(prefix="lockgroove-replay-")
        self.folder = Path(self._temporary.name)
        self._replicas: list[Replica] = []
        self._steps = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for replica in self._replicas:
            replica.close()
        self._temporary.cleanup()

    def store(self) -> Replica:
        self._replicas.append(Replica(self.folder / str(len(self._replicas))))
        return self._replicas[-1]

    def state(self, home: int, controls: list[Control]) -> State:
        state = State(self.store(), home)
        for control in controls:
            judge(control, 0, state)
        return state

    def step(self) -> None:
        """Call it for each record."""
        self._steps += 1
        if self._steps % _STEPS_IN_MEMORY == 0:
            for replica in self._replicas:
                replica.apply(replica.staged.items(), Checkpoint("", 0, 0))
                replica.unstage()


def in_force_at(controls: list[Control], time: int) -> list[Control]:
    """What a partition whose start is gone had been told by then. The policies come first."""
    first = next(one for one in controls if isinstance(one, PolicyChange))
    return [first, *(one for one in controls if one.time <= time)]
