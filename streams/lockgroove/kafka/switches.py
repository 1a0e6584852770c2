"""What a person does with a kill switch: stop, resume, and wait for that to take effect."""

import time

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import wall_clock
from lockgroove.kafka.reader import Reader
from lockgroove.text.display import suggestion
from lockgroove.wire.records import Output


def require_wiring(controls: Controls, wiring: str) -> None:
    policy = controls.policy
    if renamed := policy.renames.get(wiring):
        raise LockgrooveError(f"the wiring {wiring} is now {renamed}; use that name")
    if wiring not in (wirings := policy.topology.wirings):
        raise LockgrooveError(f"the policy has no wiring {wiring}; {suggestion(wiring, wirings)}")


def set_switch(controls: Controls, wiring: str, *, stopped: bool, by: str, why: str) -> bool:
    """Returns False if the wiring was in that state already."""
    require_wiring(controls, wiring)

    def decide() -> list[Output]:
        if controls.is_stopped(wiring) == stopped:
            return []
        return controls.change_switch(wiring, stopped=stopped, time=wall_clock(), by=by, why=why)

    return controls.amend(decide)


def wait_for_judge(controls: Controls, timeout: float) -> bool:
    """Wait until the judge has passed all that the journal holds now."""
    cluster, names = controls.cluster, controls.names
    ends = cluster.end_offsets(cluster.partitions(names.journal))
    deadline = time.monotonic() + timeout
    with Reader(cluster, names.readers) as reader:
        while True:
            judged = dict.fromkeys(ends, 0) | cluster.committed(names.judge, ends)
            # Markers lie between the judge's position and the end, so the offsets may never meet.
            if not any(True for _ in reader.read(judged, ends)):
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(0.2)
