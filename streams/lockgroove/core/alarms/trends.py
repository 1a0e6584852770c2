"""Whether the changes from lap to lap shrink, grow or swing."""

from collections.abc import Callable
from itertools import pairwise
from statistics import median_low

Changes = dict[str, float]
"""How far each path moved, in its own unit."""

_MARGIN = 0.75  # a change counts as smaller when it is under this share of the other


def trend(steps: list[Changes], paths: set[str], two_back: Callable[[], list[Changes]]) -> str:
    """Of `paths`. `two_back` gives the changes between each lap and the last but one."""
    if len(steps) < 2:
        return "steady"
    series = {path: [step.get(path, 0) for step in steps] for path in paths}
    # A field that moves alike every time would hide what the rest does.
    uneven = {path: one for path, one in series.items() if min(one) < _MARGIN * max(one)}
    scales = {path: max(one) for path, one in (uneven or series).items()}
    sizes = [sum(step.get(path, 0) / scale for path, scale in scales.items()) for step in steps]
    half = len(sizes) // 2
    # Medians, as one jump is no trend.
    early, late = median_low(sizes[:half]), median_low(sizes[-half:])
    jumps = sum(a < _MARGIN * b for a, b in pairwise(sizes))
    drops = sum(b < _MARGIN * a for a, b in pairwise(sizes))
    if late < _MARGIN * early and jumps <= len(sizes) // 4:
        return "converging"
    if early < _MARGIN * late and drops <= len(sizes) // 4:
        return "diverging"
    # A field swings when it keeps coming back nearer to where it was two laps ago.
    pairs = list(zip(two_back(), steps[1:], strict=True))
    returns = any(
        all(far.get(path, 0) * 2 < near.get(path, 0) for far, near in pairs) for path in paths
    )
    return "swinging" if returns or min(jumps, drops) >= 2 else "steady"
