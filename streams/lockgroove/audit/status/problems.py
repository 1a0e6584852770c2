"""What in a deployment's status needs a person, and the command for each next step."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from lockgroove.core.model.durations import MINUTE, SECOND, format_duration
from lockgroove.kafka.lag import FAR_BEHIND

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
    """At most one for each field, so that the list stays short. The worst come first."""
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
    handlers = status["handlers"] or ()
    if idle := [one["wiring"] for one in handlers if not one["processes"]]:
        said = f"start the handler of {_some(idle)}"
        yield StatusProblem(WARNING, "handlers", said, "lockgroove status --all")
    elif slow := [one["wiring"] for one in handlers if one["behind"] > limits.records]:
        said = f"more than {limits.records:,} events behind: {_some(slow)}"
        yield StatusProblem(WARNING, "handlers", said, "lockgroove status --all")
    if levels := [one["severity"] for one in status["alarms"] if _counts(one)]:
        said = f"{len(levels):,} alarms need attention" if levels[1:] else "1 alarm needs attention"
        level = max(levels, key=HEALTHS.index)
        yield StatusProblem(level, "alarms", said, "lockgroove tail alarms --since 10m")


def _counts(alarm: Mapping[str, Any]) -> bool:
    """An alarm stays open for a while after its cause is mended, and `ended` says that it was."""
    return alarm["severity"] in HEALTHS and not alarm["ended"]


def _some(names: list[str]) -> str:
    return ", ".join(names[:2]) + f" and {len(names) - 2:,} more" * (len(names) > 2)
