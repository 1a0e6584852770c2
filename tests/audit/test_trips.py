"""When a trip's alarm has ended, for `status`, `why` and the console alike."""

from types import SimpleNamespace

import pytest

from lockgroove.audit.sequels import trip_ending
from lockgroove.audit.status.monitor import StatusMonitor
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.enums import AlarmKind
from lockgroove.core.model.journal import SwitchChange
from lockgroove.core.policy.compiled import Policy
from lockgroove.topology import parse_topology

POLICY = Policy(
    parse_topology('name = "t"\n[wirings.new]\nkind = "source"\nowner = "o"\nrenamed_from = "old"')
)
RAISED = 1_900_000_000_123


def trip(wiring, number, after):
    return change(wiring, number, after, stopped=True)


def change(wiring, number, after, stopped=False):
    time = RAISED + after
    return SwitchChange(wiring=wiring, number=number, stopped=stopped, time=time, by="me", why="")


@pytest.mark.parametrize(
    ("wiring", "changes", "has_ended"),
    [
        pytest.param("new", [], False, id="the trip is not read yet"),
        pytest.param("new", [trip("new", 1, 0)], False, id="tripped"),
        pytest.param("old", [trip("old", 1, 0), trip("new", 3, 0)], False, id="renamed"),
        pytest.param("old", [trip("old", 1, 0)], True, id="tripped after it was renamed"),
        pytest.param("gone", [trip("gone", 1, 0)], True, id="removed"),
        pytest.param("new", [trip("new", 1, 0), change("new", 2, 1)], True, id="resumed"),
        pytest.param(
            "new",
            [trip("new", 1, 0), change("new", 2, 1), trip("new", 3, 2)],
            True,
            id="resumed, and tripped again",
        ),
        pytest.param(
            "new",
            [trip("new", 1, -2), change("new", 2, -1), trip("new", 3, 0)],
            False,
            id="the second trip",
        ),
        pytest.param(
            "new",
            [trip("new", 1, 0), change("new", 2, -9), change("new", 4, -8, stopped=True)],
            True,
            id="resumed by a slow clock, and stopped by hand",
        ),
    ],
)
def test_status_and_the_history_agree(wiring, changes, has_ended):
    history = SimpleNamespace(policy=lambda: POLICY, controls=changes)
    alarm = SimpleNamespace(kind=AlarmKind.TRIP, wiring=wiring, last_time=RAISED)
    assert (trip_ending(history, alarm) is not None) == has_ended

    monitor = SimpleNamespace(_controls=SimpleNamespace(policy=POLICY, switch_history=changes))
    shown = vars(alarm) | {"last_time": format_time(RAISED)}
    assert StatusMonitor._is_over(monitor, shown, ()) == has_ended
