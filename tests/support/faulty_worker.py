"""A worker that kills, freezes or hangs itself at one point of one stage's commit.

    python -m tests.support.faulty_worker STAGE POINT BATCH worker ...

BATCH counts that stage's batches with records, from when the file $FAULT_ARMED exists (if set).
"""

import os
import signal
import sys
from pathlib import Path
from threading import Event

from lockgroove.cli import main
from lockgroove.worker.runner import Runner

STAGE, POINT, BATCH = sys.argv[1], sys.argv[2], int(sys.argv[3])
ARMED = Path(os.environ.get("FAULT_ARMED", "/"))
real_commit = Runner.commit
batches = 0


def strike(point):
    global POINT
    if point == POINT:
        POINT = None  # A thawed worker may try the same call again.
        print(f"struck {point}", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP if point.startswith("frozen") else signal.SIGKILL)


class Sabotaged:
    def __init__(self, producer):
        self._producer = producer

    def __getattr__(self, name):
        return getattr(self._producer, name)

    def begin_transaction(self):
        strike("before")
        strike("frozen-before")
        self._producer.begin_transaction()

    def send_offsets_to_transaction(self, *arguments):
        self._producer.flush()
        strike("inside")
        strike("frozen-inside")
        if POINT == "stuck":
            Event().wait()
        self._producer.send_offsets_to_transaction(*arguments)

    def commit_transaction(self, *arguments):
        strike("offsets-sent")
        self._producer.commit_transaction(*arguments)
        strike("committed")


def commit(stage, batch, outputs):
    global batches
    counts = stage.name == STAGE and batch.messages and ARMED.exists()
    batches += bool(counts)
    if not (counts and batches == BATCH):
        real_commit(stage, batch, outputs)
        return
    producer, stage.producer = stage.producer, Sabotaged(stage.producer)
    real_commit(stage, batch, outputs)
    stage.producer = producer
    strike("stored")


Runner.commit = commit
del sys.argv[1:4]
main()
