"""How many other verdicts a page, or a quiet lineage, waits for behind another topic's backlog."""

import time
from collections.abc import Sequence
from itertools import cycle

import psutil

from benchmarks import mix, report
from benchmarks.load import Load, deployment
from benchmarks.processes import require_running
from benchmarks.tap import tokens_of
from lockgroove.core.model.names import Names
from lockgroove.kafka.reader import Reader

_SETTINGS = """
budget.events = 1000000000
wirings.quiet = { kind = "source", owner = "bench" }
types.page.must_deliver = true
"""
_PAUSE = 0.3
_TARGET = 5000


def waits(load: Load, worker: psutil.Process, flood: Sequence[mix.Event]) -> dict[str, list[int]]:
    """For each probe, the verdicts that were committed from its sending to its own verdict."""
    names, cluster = Names(load.name), load.cluster
    producer, types = cluster.producer(linger_ms=0), cycle(("page", "quiet"))
    found: dict[str, list[int]] = {"page": [], "quiet": []}
    seen, probe, due = 0, None, 0.0
    with Reader(cluster, names.readers) as reader:
        reader.add(cluster.end_offsets(cluster.partitions(names.of("delivered"))))
        load.pile_up([worker], flood)
        while seen < len(flood) or probe:
            require_running([worker])
            if probe is None and seen and time.monotonic() > due:
                probe = next(types), seen
                key = b"probe/%d" % seen
                producer.produce(names.of("raw.quiet"), b"{}", key, headers={"ce_type": probe[0]})
            keys = [message.key() or b"" for message in reader.poll(0.01, 10_000)]
            has_probe = any(key.startswith(b"probe/") for key in keys)
            seen += len(keys) - has_probe
            if probe and has_probe:
                found[probe[0]].append(seen - probe[1])
                probe, due = None, time.monotonic() + _PAUSE
    return found


def measure(bootstrap: str, backlog: int) -> None:
    print(f"Other verdicts that an event waits for, behind a backlog of {backlog:,}")
    for shape in ("one lineage, in one raw partition", "as many lineages, in all of a topic's"):
        with deployment(bootstrap, _SETTINGS) as load, load.worker() as worker:
            if shape.startswith("one"):
                (token,) = tokens_of(load.drain([worker], mix.roots([0]))[1]).values()
                flood = [mix.event(0, lap, token) for lap in range(1, backlog + 1)]
            else:
                flood = mix.roots(range(backlog))
            found = waits(load, worker, flood)
        for type, counts in found.items():
            median = report.percentile(counts, 0.5)
            said = f"the most of {len(counts)} {type} events (median {median:,}): {shape}"
            report.at_most(max(counts), _TARGET, said)
