"""Writes the fixtures of what version 2 added, in the folder `since-v2` of a set."""

import json

from lockgroove import Guard
from lockgroove.core.model.durations import as_datetime
from lockgroove.core.model.inputs import InputRecord, Trouble
from lockgroove.core.ordering.numbering import Numbering
from lockgroove.engine.deliver import DeliverStage
from lockgroove.kafka.inputs import INPUTS
from lockgroove.notifier.bookmark import Bookmark, EndpointTrouble
from lockgroove.recovery import Refusal, sign_joint, sign_range
from lockgroove.runtime.progress import Progress
from lockgroove.storage.memory import MemoryStore
from lockgroove.wire import envelopes
from lockgroove.wire.destinations import Destinations
from lockgroove.wire.grants import submission_record
from lockgroove.worker import numberings
from tests.formats.writing import KEYRING, as_json, write_table
from tests.support.grants import APPROVERS, KEY
from tests.support.memory import START, Memory
from tests.support.recordings import exported
from tests.support.tries import WireTry

RULES = (
    APPROVERS
    + """
[budget]
tokens = 100
[account_budget]
tokens = 150
per = "1d"
[wirings.rows]
kind = "handler"
owner = "o"
split = "$[*]"
[wirings.ordered]
kind = "handler"
owner = "o"
deliver_to = "out"
"""
)
RENAMED = '[wirings.new]\nkind = "handler"\nowner = "o"\nrenamed_from = ["old"]\n'


class Life(Memory):
    """An open reservation, an account, a cancellation, a range grant, a rename and an outbox."""

    keyring = property(lambda _: KEYRING, lambda *_: None)

    def __init__(self):
        settings = {"start": 'account = "acme"', "partitions": 1}
        super().__init__(RULES + '[wirings.old]\nkind = "handler"\nowner = "o"', **settings)
        self.holding, self.spending, self.cancelled = (self.emit("start") for _ in range(3))
        self.open_try = WireTry(self, self.holding)
        self.open_try.ask(60)
        self.emit("a", self.spending, spenttokens=50)
        self.cancel(self.cancelled.verdict.root, by="me", why="no longer wanted")
        self.emit("a", f"{self.holding.token},{self.spending.token}")
        self.emit("rows", self.holding, [1, 2])

        self.lap = self.emit("old", self.holding, "lap")
        self.cut = [self.emit("old", self.lap, "lap") for _ in range(2)]
        self.change(RULES + RENAMED, **settings)
        now = as_datetime(self.now)
        self.range = sign_range("sim", "new", KEY, since=START, until=self.now, reason="r", now=now)
        self.request(submission_record(self.range, "request", "operator"))
        self.release_events(self.suppressed("new")[:1], self.range.id)
        self.joint = sign_joint(
            [*map(Refusal.of, self.cut)], KEY, to="b", accept=["ok"], reason="r", now=now
        )


def scattered():
    """The records of one raw partition, from lineages with different homes."""
    memory = Memory(RULES)
    for number in range(8):
        memory.emit("ordered", memory.emit("start", key=f"k{number}"), number)
    return memory


def write(folder):
    """Returns a value of each schema that version 2 added."""
    folder.mkdir()
    life = Life()
    exported(life, folder / "export")
    write_table(folder / "judge", life.states[0].store)
    (folder / "range-grant.json").write_text(life.range.to_json())
    (folder / "joint-grant.json").write_text(life.joint.to_json())
    with Guard(tokens=100, rule="repeat", state=folder / "guard") as guard:
        guard.step("t", "seen", tokens=70)
    progress = Progress(5)
    for offset in (5, 6, 7):
        progress.begin(offset, 1)
    progress.next = 8
    progress.finish(6)
    trouble = EndpointTrouble(address_hash="h", why="503", since=1)
    facts = {
        "now": life.now,
        "tokens": {
            name: getattr(life, name).token for name in ("holding", "spending", "cancelled", "lap")
        },
        "try": life.open_try.id,
        "outbox": write_outbox(folder),
        "progress": progress.checkpoint(),
        "bookmark": Bookmark(trouble=trouble, set_aside=((3, 4, "400"),)).encode(),
        "numbering": numberings.as_metadata(Numbering(7, 2)),
    }
    (folder / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
    paused = InputRecord(
        topic="t", partition=0, topic_id="id", offset=1, time=1, trouble=Trouble.RECORDS_LOST
    )
    return {
        "permit": envelopes.PERMITS.encode(life.permits[0]),
        "halt": envelopes.HALT_RECORDS.encode(life.halts[0]),
        "release": envelopes.RELEASES.encode(*life.releases.values()),
        "input": INPUTS.encode(paused),
    }


def write_outbox(folder):
    """The deliver stage's table, with all but the first record of a stream waiting in it."""
    memory, table = scattered(), MemoryStore()
    logs = (memory.topics.read((memory.names.outbox, number)) for number in range(4))
    records = max(logs, key=len)
    stage = DeliverStage(memory.controls, lambda _: table, memory.topics.fetch, Destinations())
    assert not stage.process(records[1:], memory.now).outputs
    write_table(folder / "deliver", table)
    return as_json(records)
