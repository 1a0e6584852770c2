"""What has changed since an alarm was raised, as its own words never do."""

from typing import Any

from lockgroove.audit.history import History
from lockgroove.core.alarms import messages
from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.enums import AlarmKind
from lockgroove.core.model.journal import SwitchChange
from lockgroove.wire.reports import alarm_json


def alarm_now(history: History, alarm: Alarm) -> dict[str, Any]:
    """As JSON, with a command that has the wiring's name of today."""
    name, ending = history.new_name(alarm.wiring), trip_ending(history, alarm)
    is_renamed_trip = name and alarm.kind is AlarmKind.TRIP
    return alarm_json(alarm) | {
        "renamed_to": name,
        "command": messages.resume_command(name) if name and is_renamed_trip else alarm.command,
        "ended": ending is not None,
        "ending": ending,
    }


def trip_ending(history: History, alarm: Alarm) -> str | None:
    """How the stop that it tells of came to an end, if it has."""
    if alarm.kind is not AlarmKind.TRIP:
        return None
    names = history.names_of(alarm.wiring)
    if names[-1] not in history.policy().topology.wirings:
        return f"{alarm.wiring} is no longer in the topology."
    changes = [
        one for one in history.controls if isinstance(one, SwitchChange) and one.wiring in names
    ]
    resumed = [one for one in changes if not one.stopped and one.time > alarm.last_time]
    latest = history.switches().get(names[-1])
    if latest and not latest.stopped:  # The operator's clock may be behind the broker's.
        resumed.append(latest)
    if not resumed:
        return None
    first = resumed[0]
    again = " It has been stopped again since." if latest and latest.stopped else ""
    return f"{first.wiring} was resumed by {first.by} at {format_time(first.time)}.{again}"
