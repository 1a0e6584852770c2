"""What in a deployment's status needs a person, and the command for each next step."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from lockgroove.core.model.durations import MINUTE, SECOND, format_duration
from lockgroove.kafka.lag import FAR_BEHIND
from lockgroove.text.display import abridged

HEALTHS = OK, WARNING, CRITICAL = "ok", "warning", "critical"


class LagLimits(NamedTuple):
    records: int = FAR_BEHIND
    wait: int = 5 * MINUTE


class StatusProblem(NamedTuple):
    level: str
    about: str
    """The field of the status that has the details."""
    summary: str
    command: str


def find_problems(status: Mapping[str, Any], limits: LagLimits) -> list[StatusProblem]:
    """One for each kind of trouble, so that the list stays short. The worst come first."""
    return sorted(_problems(status, limits), key=lambda one: -HEALTHS.index(one.level))


def _problems(status: Mapping[str, Any], limits: LagLimits) -> Iterator[StatusProblem]:
    if topics := status["unavailable"]:
        said = f"missing, or without a leader: {_some(topics)}"
        yield StatusProblem(CRITICAL, "unavailable", said, "lockgroove doctor")
    if status["workers"] == []:
        yield StatusProblem(CRITICAL, "workers", "no worker is running", "lockgroove worker")
    if paused := status["paused"]:
        said = f"not being read: {_some([one['place'] for one in paused])}"
        yield StatusProblem(CRITICAL, "paused", said, "lockgroove input list")
    if lost := status["lost"]:
        readers = list(dict.fromkeys(one["handler"] or "the workers" for one in lost))
        said = f"records were deleted unread by {_some(readers)}"
        yield StatusProblem(CRITICAL, "lost", said, "lockgroove status --all")
    if stopped := status["stopped"]:
        level = CRITICAL if any(one["state"] == "tripped" for one in stopped) else WARNING
        said = f"stopped: {_some([one['wiring'] for one in stopped])}"
        yield StatusProblem(level, "stopped", said, "lockgroove wiring list")
    lag = status["lag"]
    if lag["records"] > limits.records:
        said = f"more than {limits.records:,} records are waiting for a worker"
        yield StatusProblem(WARNING, "lag", said, "lockgroove doctor")
    elif (lag["wait_seconds"] or 0) * SECOND > limits.wait:
        said = f"a record has waited more than {format_duration(limits.wait)} for a worker"
        yield StatusProblem(WARNING, "lag", said, "lockgroove doctor")
    yield from _of_handlers(status["handlers"] or [], limits)
    if levels := [one["severity"] for one in status["alarms"] if _counts(one)]:
        said = f"{len(levels):,} alarms need attention" if levels[1:] else "1 alarm needs attention"
        level = max(levels, key=HEALTHS.index)
        yield StatusProblem(level, "alarms", said, "lockgroove tail alarms --since 10m")


def _of_handlers(handlers: list[Mapping[str, Any]], limits: LagLimits) -> Iterator[StatusProblem]:
    def problem(said: str) -> StatusProblem:
        return StatusProblem(WARNING, "handlers", said, "lockgroove status --all")

    if idle := [one["wiring"] for one in handlers if not one["processes"]]:
        yield problem(f"no process is running the handler of {_some(idle)}")
    running = [one for one in handlers if one["processes"]]
    waits = {one["wiring"]: (one["wait_seconds"] or 0) * SECOND for one in running}
    if slow := [one["wiring"] for one in running if one["behind"] > limits.records]:
        yield problem(f"more than {limits.records:,} events behind: {_some(slow)}")
    elif late := [wiring for wiring, wait in waits.items() if wait > limits.wait]:
        limit = format_duration(limits.wait)
        yield problem(f"an event has waited more than {limit} for {_some(late)}")


def _counts(alarm: Mapping[str, Any]) -> bool:
    """An alarm stays open for a while after its cause is mended, and `ended` says that it was."""
    return alarm["severity"] in HEALTHS and not alarm["ended"]


def _some(names: list[str]) -> str:
    return abridged(names, 2)
