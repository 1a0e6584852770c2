"""What an export can tell of the state that `lockgroove status` shows, under the same names."""

from collections import Counter
from typing import Any

from lockgroove.audit.history import History
from lockgroove.audit.sequels import alarm_now
from lockgroove.core.alarms.watch import CLOSE
from lockgroove.core.model.durations import HOUR, format_time
from lockgroove.core.model.enums import Ruling


def recorded_overview(history: History, now: int) -> dict[str, Any]:
    policy = history.policy()
    return {
        "time": format_time(now),
        "version": policy.version.number,
        "partitions": policy.topology.partitions,
        "stopped": [
            {
                "wiring": name,
                "owner": policy.wiring(name).owner,
                "state": change.state,
                "since": format_time(change.time),
                "by": change.by,
                "reason": change.why,
            }
            for name, change in history.switches().items()
            if change.stopped and name in policy.topology.wirings
        ],
        "alarms": [alarm_now(history, one) for one in history.index.alarms_since(now - CLOSE)],
        "attempts": [
            {"grant": one.grant, "state": one.phase, "attempt": one.attempt, "to": one.to}
            | {"due": one.due and format_time(one.due)}
            for one in history.grants()
            if one.phase and one.phase.is_open
        ],
        "last_hour": _verdicts_since(history, now - HOUR),
    }


def _verdicts_since(history: History, since: int) -> dict[str, Any]:
    query = "SELECT wiring, verdict, count(*) FROM events WHERE time >= ? GROUP BY 1, 2"
    counts = Counter[tuple[str, str]]()
    for wiring, verdict, count in history.index.ask(query, since):
        counts[history.policy().current_name(wiring), verdict] += count
    names = sorted({*history.policy().topology.wirings, *(wiring for wiring, _ in counts)})
    return {
        "since": format_time(since),
        "estimated": [],
        "wirings": [
            {"wiring": name, "verdicts": {str(one): counts.get((name, one), 0) for one in Ruling}}
            for name in names
        ],
    }
