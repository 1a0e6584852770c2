"""Judges a trace, playing the runtime's part: it carries the tokens, and waits when paced."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from xxhash import xxh32_hexdigest

from lockgroove.core.alarm import Alarm
from lockgroove.core.topology import Topology, Wiring
from lockgroove.core.verdict import Verdict
from lockgroove.core.words import EXPECTATION, SILENT_CALL
from lockgroove.jsonlines import LineError
from lockgroove.simulation.deployment import Deployment
from lockgroove.simulation.trace import Line
from lockgroove.text import suggestion
from lockgroove.wire.outgoing import Outgoing, binary_event

UNREACHED = "unreached"


@dataclass(eq=False)
class Result:
    line: Line
    fingerprint: str
    verdict: Verdict | None = None
    """None if the event would never have happened."""
    token: str | None = None
    parent: "Result | None" = None
    depth: int = 0
    root: str = ""

    @property
    def ruling(self) -> str:
        return self.verdict.verdict if self.verdict else UNREACHED


class Simulation(NamedTuple):
    results: list[Result]
    alarms: list[Alarm]
    """The last revision of each."""


def simulate(lines: list[Line], topology: Topology | None, name: str = "trace") -> Simulation:
    wirings = [_wiring_of(line, topology, name) for line in lines]
    clock = next((line.time for line in lines if line.time is not None), 0)
    deployment = Deployment(topology or _all_sources(wirings), clock)
    by_id: dict[str, Result] = {}
    by_event: dict[str, Result] = {}
    results = []
    for line, wiring in zip(lines, wirings, strict=True):
        if line.cause and line.cause not in by_id:
            said = f"`cause` is {line.cause!r}, but no earlier line has that id"
            raise LineError(name, line.number, f"{said}; put causes before their effects")
        if line.type in (SILENT_CALL, EXPECTATION):
            raise LineError(
                name,
                line.number,
                f"{line.type} is no event; leave it out, and give its effects a `cause`",
            )
        clock = clock if line.time is None else line.time
        deployment.now = max(deployment.now, clock)
        deployment.publish_alarms(deployment.now)
        result = _play(deployment, line, wiring, by_id.get(line.cause or ""), clock)
        if result.verdict:
            by_event[result.verdict.event] = result
            result.parent = by_event.get(result.verdict.cause or "")
            result.root = result.parent.root if result.parent else line.id
        # A resend that was turned away does not take the place of its first copy.
        if result.token or line.id not in by_id:
            by_id[line.id] = result
        results.append(result)
    return Simulation(results, deployment.latest_alarms())


def as_event(line: Line, token: str | None) -> Outgoing:
    attributes = {
        "id": line.id,
        "source": line.source,
        "type": line.type,
        "subject": line.subject,
        "lineagetoken": token,
        "spenttokens": line.spent_tokens,
        "spentcost": line.spent_cost,
    }
    return binary_event(attributes, line.data, "application/json")


def _play(
    deployment: Deployment, line: Line, wiring: str, cause: Result | None, time: int
) -> Result:
    event = as_event(line, cause.token if cause else None)
    if cause and not (cause.verdict and cause.token):
        stamp = deployment.stamper.stamp(deployment.raw(wiring, event), wiring).stamp
        return Result(line, stamp.fingerprint.hex(), None, None, cause, cause.depth + 1, cause.root)
    if cause and cause.verdict and line.time is None:
        time = max(time, cause.verdict.not_before or 0, cause.verdict.time)
    judged = deployment.send(wiring, event, time)
    assert judged, "every event has a verdict"
    verdict = judged.verdict
    return Result(line, verdict.fingerprint, verdict, judged.token, depth=verdict.depth)


def _wiring_of(line: Line, topology: Topology | None, name: str) -> str:
    if topology is None:
        given = line.wiring or "trace"
        safe = re.sub(r"[^A-Za-z0-9._-]", "-", given).lstrip("._-")[:80]
        digest = xxh32_hexdigest(given.encode(errors="replace"))
        return given if safe == given else f"{safe}-{digest}".lstrip("-")
    if line.wiring in topology.wirings:
        return line.wiring
    if line.wiring is None and len(topology.wirings) == 1:
        return next(iter(topology.wirings))
    said = f"the topology has no wiring {line.wiring!r}" if line.wiring else "`wiring` is missing"
    raise LineError(name, line.number, f"{said}; {suggestion(line.wiring or '', topology.wirings)}")


def _all_sources(wirings: list[str]) -> Topology:
    source = Wiring(kind="source", owner="unknown")
    return Topology(name="trace", wirings=dict.fromkeys(wirings or ["trace"], source))
