"""A deployment in memory, driven one raw record at a time."""

from itertools import count

from lockgroove.core.model.durations import parse_duration
from lockgroove.simulation.deployment import Deployment
from lockgroove.topology import parse_topology
from lockgroove.wire.outgoing import binary_event, encode_data

START = 1_900_000_000_000


def topology_text(extra="", *, top="", start="", a="", b="", loops=0, partitions=4):
    """A source `start` and the handlers `a` and `b`, with further lines for each."""
    return f"""
name = "test"
partitions = {partitions}
{top}
[kill_switch]
loops = {loops}
[wirings.start]
kind = "source"
owner = "platform"
{start}
[wirings.a]
kind = "handler"
owner = "team-a"
{a}
[wirings.b]
kind = "handler"
owner = "team-b"
{b}
{extra}
"""


def event(type="t", data=None, cause=None, *, key=None, **attributes):
    token = cause if isinstance(cause, str | None) else cause.token
    attributes = {"type": type, "lineagetoken": token} | attributes
    return binary_event(attributes, *encode_data(data), key)


def outcome(judged):
    verdict = judged.verdict
    return f"{verdict.verdict}:{verdict.reason}" if verdict.reason else str(verdict.verdict)


class Memory(Deployment):
    def __init__(self, *extra, **settings):
        super().__init__(parse_topology(topology_text(*extra, **settings)), START)
        self._fresh = count()

    def emit(self, wiring, cause=None, data=..., type="t", **attributes):
        """With no data, an event is one that has never been seen."""
        data = {"fresh": next(self._fresh)} if data is ... else data
        return self.send(wiring, event(type, data, cause, **attributes))

    def chain(self, *payloads, wiring="a"):
        """A root, and then one child of the last for each further payload."""
        judged = [self.emit("start", data=payloads[0])]
        for data in payloads[1:]:
            judged.append(self.emit(wiring, judged[-1], data))
        return judged

    def change(self, *extra, **settings):
        self.apply(parse_topology(topology_text(*extra, **settings)))

    def wait(self, duration):
        self.advance(self.now + parse_duration(duration))

    def lineage(self, judged):
        return self.lineage_of(judged.verdict.root)

    def stored(self):
        return {key: value for state in self.states for key, value in state.store.data.items()}
