"""How often `rehash` is raised on recorded conversations: python -m benchmarks.rehash FOLDER

The folder has a topology.toml, and traces named *.jsonl.gz. Each run is one chain, whose first line
has `success`.
"""

import gzip
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lockgroove.core.words import AlarmKind
from lockgroove.simulation.simulate import simulate
from lockgroove.simulation.trace import parse_trace
from lockgroove.topology import load_topology


class Conversation(NamedTuple):
    name: str
    success: bool | None
    flagged_at: int | None
    """The depth of the turn that raised the alarm."""


def conversations(trace: Path) -> Iterator[Conversation]:
    text = gzip.decompress(trace.read_bytes()).decode()
    topology = load_topology(trace.with_name("topology.toml"))
    results = simulate(parse_trace(text, trace.name), topology).results
    flagged = {one.root: one.depth for one in reversed(results) if AlarmKind.REHASH in one.alarms}
    for line in map(json.loads, text.split("\n")[:-1]):
        if "cause" not in line:
            yield Conversation(line["id"], line["success"], flagged.get(line["id"]))


def main(folder: Path) -> None:
    for trace in sorted(folder.glob("*.jsonl.gz")):
        runs = list(conversations(trace))
        for success, label in ((True, "successful"), (False, "failed"), (None, "unscored")):
            if alike := [one for one in runs if one.success is success]:
                found = [f"{one.name} at {one.flagged_at}" for one in alike if one.flagged_at]
                print(f"{trace.name}: {len(found)} of {len(alike)} {label}", *found, sep="\n    ")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
