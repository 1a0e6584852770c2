"""A scheduled job that kills itself at its Nth step: any write, sync, rename or send.

Usage: FOLDER STORE N ITEMS. Each action is a line in FOLDER/acted.
"""

import os
import signal
import sys
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from lockgroove import Files, Kafka, Loop

folder, kind, fatal_step, size = Path(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:5])
STEPS = {"write", "fsync", "replace", "unlink", "produce"}
steps = count(1)


def count_steps(frame, event, function):
    is_step = event == "c_call" and function.__name__ in STEPS
    if is_step and not isinstance(function.__self__, str | datetime) and next(steps) == fatal_step:
        os.kill(os.getpid(), signal.SIGKILL)


store = Kafka() if kind == "kafka" else Files(folder / "loops")
loop = Loop(folder.name, cooldown="1d", store=store, wait="60s")
items = [{"id": f"item-{n}", "time": datetime(2100, 1, 1, tzinfo=UTC)} for n in range(size)]
with (folder / "acted").open("ab", buffering=0) as acted:
    sys.setprofile(count_steps)
    with loop.run() as run:
        for item in run.due(items):
            acted.write(f"{item['id']}\n".encode())
    sys.setprofile(None)
