"""Whether a kill switch's trip is over. `status`, `why` and the console must agree on it."""

from collections.abc import Iterable

from lockgroove.core.model.durations import format_time
from lockgroove.core.model.journal import Control, SwitchChange
from lockgroove.core.policy.compiled import Policy


def how_trip_ended(
    wiring: str, tripped_at: int, policy: Policy, controls: Iterable[Control]
) -> str | None:
    """None while it lasts. `wiring` may be a former name, and `policy` is the latest."""
    name = policy.current_name(wiring)
    if name not in policy.topology.wirings:
        return f"{wiring} is no longer in the topology."
    names = policy.topology.names_of(name)
    changes = [one for one in controls if isinstance(one, SwitchChange) and one.wiring in names]
    latest = next((one for one in reversed(changes) if one.wiring == name), None)
    resumes = [one for one in changes if not one.stopped]
    since = [one for one in resumes if one.time > tripped_at]
    if not since and changes and not (latest and latest.tripped):
        if not resumes:  # The trip came too late, under a name that the wiring no longer had.
            return f"{name} is not tripped now."
        since = resumes[-1:]  # The operator's clock may be behind the broker's.
    if not since:
        return None
    first = since[0]
    again = " It has been stopped again since." if latest and latest.stopped else ""
    return f"{first.wiring} was resumed by {first.by} at {format_time(first.time)}.{again}"
