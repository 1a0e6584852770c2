"""Where the time goes: each stage alone, with no Kafka, on the benchmarks' mix."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from xxhash import xxh3_128_digest

from benchmarks import mix
from benchmarks.load import topology_text
from lockgroove.core.model.enums import Ruling
from lockgroove.engine.judge import JudgeStage
from lockgroove.engine.stamp import StampStage
from lockgroove.process.gc_tuning import tune_garbage_collector
from lockgroove.simulation.deployment import Deployment
from lockgroove.storage.rocksdb import Checkpoint, Replica
from lockgroove.topology import parse_topology
from lockgroove.wire.records import TOKEN_HEADER, RawRecord

STAMP, JUDGE, STORE = "stamp", "judge", "store the state"
COMPILED = "of the stamp, only its parsing and hashing, which are compiled"
_BATCH, _LAPS, _ROUNDS = 1000, 6, 5


class Steps:
    def __init__(self, replica: Replica) -> None:
        deployment = Deployment(parse_topology(topology_text("bench", "partitions = 1")))
        controls, self._keyring, self._now = deployment.controls, deployment.keyring, deployment.now
        for key, value in deployment.states[0].store.data.items():
            replica.put(key, value)
        counts = {controls.names.of(ruling): 1 for ruling in Ruling}
        self._stamp = StampStage(controls, self._keyring)
        self._judge = JudgeStage(controls.names, self._keyring, lambda _: replica, counts)
        self._replica, self._offsets = replica, count(1)
        self._seconds: Counter[str] = Counter()

    def round(self, lineages: int) -> dict[str, float]:
        """Microseconds for each event."""
        self._seconds.clear()
        events, total = mix.roots(range(lineages)), 0
        for lap in range(1, _LAPS + 1):
            total += len(events)
            events = mix.children(self._lap(events), lap)
        return {name: seconds / total * 1e6 for name, seconds in self._seconds.items()}

    def _lap(self, events: list[mix.Event]) -> dict[int, bytes]:
        """Returns the token of each lineage's delivered event."""
        sent = (event.output("bench") for event in events)
        raws = [RawRecord(x.topic, 0, 0, self._now, x.key, x.value, x.headers) for x in sent]
        with self._timing(STAMP):
            stamped = self._stamp.process(raws).outputs
        with self._timing(COMPILED):
            self._parse_and_hash(events, raws)
        journal = [
            RawRecord(x.topic, 0, next(self._offsets), 0, x.key, x.value, x.headers)
            for x in stamped
        ]
        with self._timing(JUDGE):
            outputs = self._judge.process(journal).outputs
        with self._timing(STORE):
            self._replica.apply(self._replica.staged.items(), Checkpoint("bench", 0, 0))
            self._replica.unstage()
        tokens = (dict(one.headers or ()).get(TOKEN_HEADER) for one in outputs[: len(events)])
        return {one.lineage: token for one, token in zip(events, tokens, strict=True) if token}

    def _parse_and_hash(self, events: list[mix.Event], raws: list[RawRecord]) -> None:
        """What a stamp in any language must do. It stands for the cost of a native one."""
        read, spell = msgspec.json.Decoder().decode, msgspec.json.Encoder(order="sorted").encode
        keyed, verify = self._keyring.hash, self._keyring.verify
        for event, raw in zip(events, raws, strict=True):
            key = keyed(xxh3_128_digest(spell(read(raw.value))))
            keyed(raw.key), keyed(event.id + key), verify(event.token or b"")

    @contextmanager
    def _timing(self, name: str) -> Iterator[None]:
        started = time.process_time()
        yield
        self._seconds[name] += time.process_time() - started


def measure(lineages: int = _BATCH) -> dict[str, float]:
    """Microseconds of CPU for each event, in each step's best round."""
    tune_garbage_collector()
    with TemporaryDirectory() as folder, closing(Replica(Path(folder))) as replica:
        steps = Steps(replica)
        rounds = [steps.round(lineages) for _ in range(_ROUNDS)]
    return {name: min(one[name] for one in rounds) for name in rounds[0]}


def show(costs: dict[str, float]) -> None:
    print("Each stage alone, in µs of CPU for each event")
    for name, microseconds in costs.items():
        print(f"  {microseconds:7.1f}  {name}")


if __name__ == "__main__":
    show(measure())
