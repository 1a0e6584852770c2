"""Lockgroove breaks event loops and bounds spirals, on Kafka. This is what handlers import."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lockgroove import _compat

if TYPE_CHECKING:
    from lockgroove.agents.guard import Guard
    from lockgroove.core.model.errors import BudgetExhausted, LockgrooveError, LoopDetected
    from lockgroove.jobs import Files, Kafka, Loop, LoopBusyError, Run
    from lockgroove.runtime.app import App
    from lockgroove.runtime.call import Budget, Call
    from lockgroove.runtime.event import Event
    from lockgroove.runtime.exhaustion import Exhaustion
    from lockgroove.runtime.source import Source

__all__ = [
    "App",
    "Budget",
    "BudgetExhausted",
    "Call",
    "Event",
    "Exhaustion",
    "Files",
    "Guard",
    "Kafka",
    "LockgrooveError",
    "Loop",
    "LoopBusyError",
    "LoopDetected",
    "Run",
    "Source",
]

_MODULES = {
    "App": "runtime.app",
    "Budget": "runtime.call",
    "BudgetExhausted": "core.model.errors",
    "Call": "runtime.call",
    "Event": "runtime.event",
    "Exhaustion": "runtime.exhaustion",
    "Guard": "agents.guard",
    "LockgrooveError": "core.model.errors",
    "LoopDetected": "core.model.errors",
    "Source": "runtime.source",
    **dict.fromkeys(("Files", "Kafka", "Loop", "LoopBusyError", "Run"), "jobs"),
}

_compat.install()


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that importing the core does not import a Kafka client.
    if name not in _MODULES:
        raise AttributeError(f"module 'lockgroove' has no attribute {name!r}")
    return getattr(import_module(f"lockgroove.{_MODULES[name]}"), name)
