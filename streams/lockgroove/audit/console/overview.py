"""What an export can tell of the state that `lockgroove status` shows, under the same names."""

from typing import Any

from lockgroove.audit.history import History
from lockgroove.core.alarms.watch import CLOSE
from lockgroove.core.model.durations import HOUR, format_time
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.journal import SwitchChange
from lockgroove.wire.reports import alarm_json


def recorded_overview(history: History, now: int) -> dict[str, Any]:
    policy = history.policy()
    switches = {one.wiring: one for one in history.controls if isinstance(one, SwitchChange)}
    return {
        "time": format_time(now),
        "version": policy.version.number,
        "partitions": policy.topology.partitions,
        "stopped": [
            {
                "wiring": name,
                "owner": policy.wiring(name).owner,
                "state": "tripped" if change.tripped else "stopped",
                "since": format_time(change.time),
                "by": change.by,
                "reason": change.why,
            }
            for name, change in switches.items()
            if change.stopped and name in policy.topology.wirings
        ],
        "alarms": list(map(alarm_json, history.index.alarms_since(now - CLOSE))),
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
    counts = {(wiring, verdict): n for wiring, verdict, n in history.index.ask(query, since)}
    names = sorted({*history.policy().topology.wirings, *(wiring for wiring, _ in counts)})
    return {
        "since": format_time(since),
        "estimated": [],
        "wirings": [
            {"wiring": name, "verdicts": {str(one): counts.get((name, one), 0) for one in Ruling}}
            for name in names
        ],
    }
