"""A figure beside its target. A miss is printed like any other result, and ends nothing."""

import math
from collections.abc import Sequence


def at_most(figure: float, target: float, what: str) -> None:
    _show(figure, f"at most {target:g}", what, met=figure <= target)


def at_least(figure: float, target: float, what: str) -> None:
    _show(figure, f"at least {target:g}", what, met=figure >= target)


def aside(figure: float, what: str) -> None:
    """A figure that has no target."""
    print(f"  {figure:7.2f}  {'':20}  {what}", flush=True)


def percentile(values: Sequence[float], share: float) -> float:
    """By nearest rank."""
    return sorted(values)[math.ceil(len(values) * share) - 1]


def _show(figure: float, target: str, what: str, *, met: bool) -> None:
    print(f"  {figure:7.2f}  {'met' if met else 'MISSED':6}  {target:12}  {what}", flush=True)
