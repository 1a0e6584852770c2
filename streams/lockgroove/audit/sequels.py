"""What has changed since an alarm was raised, as its own words never do."""

from typing import Any

from lockgroove.audit.history import History
from lockgroove.audit.trips import how_trip_ended
from lockgroove.core.alarms import messages
from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.enums import AlarmKind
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
    return how_trip_ended(alarm.wiring, alarm.last_time, history.policy(), history.controls)
