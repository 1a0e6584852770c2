"""Writes a set of fixtures: `python -m tests.formats.make FOLDER`. A released set never changes."""

import json
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

from msgspec import msgpack

from lockgroove import Files, Loop
from lockgroove.core.alarms.watch import AlarmGroup
from lockgroove.core.correlation.joins import Joiner
from lockgroove.recovery import Refusal
from lockgroove.storage.memory import MemoryStore
from lockgroove.wire import entries, envelopes
from lockgroove.wire.avro import schema_folder
from tests.formats import since_v2
from tests.formats.writing import KEYRING, write_table
from tests.support.grants import SPENT_AT_TWO, Exhausted
from tests.support.memory import event
from tests.support.recordings import MemoryRecording, exported

LOOP_TIME = datetime(2030, 1, 2, tzinfo=UTC)
ITEMS = [{"id": n, "entity": f"entity-{n}", "time": LOOP_TIME} for n in range(3)]


class Life(Exhausted):
    """A spent lineage, a used grant and an unused one, a loop, and a record that waits."""

    keyring = property(lambda _: KEYRING, lambda *_: None)

    def __init__(self):
        super().__init__(partitions=1)
        self.used, self.unused = self.grant(), self.grant()
        attempt = self.submit(self.used)
        self.claim(attempt)
        self.emit("b", attempt, type="ok", spenttokens=5)
        self.change(
            SPENT_AT_TWO + '[types.t]\nignore = ["at"]', partitions=1, start='join_id_from = "id"'
        )
        self.live = self.emit("start", data={"é": 1.50, "at": 1}, subject="s", id="first")
        self.emit("a", self.live, {"é": 1.5, "at": 2}, subject="s")
        self.emit("a")
        self.set_switch("b", stopped=True)
        self.wait("2s")


def write_loop(folder):
    loop = Loop(
        "job", cooldown="14d", max_attempts=2, store=Files(folder / "live"), clock=lambda: LOOP_TIME
    )
    for items in ([], ITEMS[:1], ITEMS):
        with loop.run() as run:
            for item in run.due(items):
                if item is ITEMS[2]:  # as a crash here would leave it
                    shutil.copytree(folder / "live", folder / "loops")
    shutil.rmtree(folder / "live")


def main(folder):
    folder.mkdir()
    life, joins = Life(), MemoryStore()
    arrival = life.stamper.stamp(life.raw("start", event(data={"id": 1})), "start").arrival
    Joiner(joins).take(arrival, 7)
    exported(life, folder / "export")
    for name, store in {
        "judge": life.states[0].store,
        "watch": life.watch_store,
        "join": joins,
    }.items():
        write_table(folder / name, store)
    write_loop(folder)
    shutil.copytree(schema_folder(), folder / "schemas")
    (folder / "used-grant.json").write_text(life.used.to_json())
    (folder / "grant.json").write_text(life.unused.to_json())
    (folder / "refusal.json").write_text(Refusal.of(life.refused).to_json())
    topics = MemoryRecording(life).topics
    values = {
        "journal": topics["journal"][-1].value,
        "verdict": topics["budget-exhausted"][0].value,
        "recovery": topics["recovery"][0].value,
        "join": entries.encode_join(arrival),
        "alarm": envelopes.ALARMS.encode(life.alarms[0]),
        "signal": envelopes.SIGNALS.encode(
            msgpack.decode(
                life.watch_store.get(life.watch_store.keys(b"g", b"h", 1)[0]), type=AlarmGroup
            ).first
        ),
        "key": envelopes.KEYS.encode(envelopes.KeyRecord(b"id", bytes(32), 1)),
        "position": envelopes.POSITIONS.encode(envelopes.Position("t", 0, 1)),
        **since_v2.write(folder / "since-v2"),
    }
    facts = {
        "now": life.now,
        "live": life.live.token,
        "spent": life.cause.token,
        "values": {name: value.hex() for name, value in values.items()},
    }
    (folder / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
