"""Standing loops: what a scheduled job or a handler remembers, so that it never acts twice."""

from lockgroove.jobs.files import Files, LoopBusyError
from lockgroove.jobs.loop import Loop
from lockgroove.jobs.replicated import Kafka
from lockgroove.jobs.run import Run

__all__ = ["Files", "Kafka", "Loop", "LoopBusyError", "Run"]
