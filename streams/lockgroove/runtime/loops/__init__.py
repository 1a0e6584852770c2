"""Standing loops: what a scheduled job or a handler remembers, so that it never acts twice."""

from lockgroove.runtime.loops.files import Files, LoopBusyError
from lockgroove.runtime.loops.loop import Loop
from lockgroove.runtime.loops.replicated import Kafka
from lockgroove.runtime.loops.run import Run

__all__ = ["Files", "Kafka", "Loop", "LoopBusyError", "Run"]
