"""What the traffic says."""

from collections.abc import Iterator
from itertools import count
from random import Random

from chaos.plots import ordinary, upgraded
from chaos.plots.ordinary import Plan
from chaos.plots.plot import EVENTS_BUDGET, SLEEPS, Delivered, Plot, Raw

__all__ = ["EVENTS_BUDGET", "SLEEPS", "Delivered", "Plan", "Plot", "Raw", "script"]

_ORDINARY: dict[type[Plot], float] = {
    Plot: 30,
    ordinary.Spiral: 22,
    ordinary.Loop: 20,
    ordinary.Spender: 7,
    ordinary.Crowd: 1,
    ordinary.PageLoop: 6,
    ordinary.Unreadable: 6,
    ordinary.Task: 2,
    ordinary.Echo: 3,
    ordinary.Job: 3,
    ordinary.Flap: 0.5,  # Each release trips the switch again, and parks most of them again.
    ordinary.Chatter: 3,
    ordinary.Sleeper: 2,
}
_UPGRADED: dict[type[Plot], float] = {
    upgraded.Mirror: 20,
    upgraded.Merge: 6,
    upgraded.Batch: 6,
    upgraded.Burst: 2,
    upgraded.Research: 0.15,  # Each call waits for a permit, so more would outrun the handlers.
    upgraded.Poison: 2,
}
_UPGRADED_FROM = 0.45  # of the run
_FEWEST_OF_A_KIND = 4
_FEWEST_GRANTS, _EVENTS_FOR_A_GRANT = 12, 3000


def script(seed: int, events: int) -> Iterator[Plot]:
    """Plots that come to at least `events` verdicts. Each kind is there, however few those are."""
    random, mix = Random(f"plots {seed}"), _ORDINARY
    owed = [*mix] * _FEWEST_OF_A_KIND
    between_grants = min(events / _FEWEST_GRANTS, _EVENTS_FOR_A_GRANT)
    planned = grants = 0
    for number in count():
        if mix is _ORDINARY and planned >= _UPGRADED_FROM * events and not owed:
            # The first flaps have tripped their switch by now, so these are sure to be parked.
            mix, owed = mix | _UPGRADED, [*_UPGRADED, ordinary.Flap] * _FEWEST_OF_A_KIND
        if owed:
            kind = owed.pop(0)
        elif planned >= events and grants:
            return
        elif planned >= grants * between_grants:
            kind, grants = Plan, grants + 1
        else:
            (kind,) = random.choices(list(mix), list(mix.values()))
        plot = kind(number, random)
        planned += plot.size
        yield plot
