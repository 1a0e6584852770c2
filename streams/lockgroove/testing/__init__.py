"""Test a topology and its handlers with no broker, on a clock that you turn by hand.

`Driver` runs the worker's own stages, and the runtime's own scheduler and calling code.
"""

from lockgroove.testing.driver import Driver, Totals

__all__ = ["Driver", "Totals"]
