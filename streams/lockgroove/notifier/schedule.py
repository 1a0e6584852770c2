"""Decides which of an owner's alarms is posted next, and when. It has no I/O and no clock.

No status says whether the alarm or the endpoint is at fault: a wrong secret often gets a 400, and
one alarm can always get a 500. So after a few tries the later alarms take turns. If one of those is
accepted, the endpoint works, and the earlier ones are set aside, to be tried apart from the rest.
If none is, they all go on waiting.
"""

import math
import random
import sys
from dataclasses import dataclass

from lockgroove.core.model.alarm import Alarm
from lockgroove.notifier.answers import PostFailure
from lockgroove.notifier.bookmark import Run, as_runs

MOST_HELD = 5000
"""Of waiting alarms. The rest stay in Kafka."""
_MOST_RETRIED = 2 * MOST_HELD
"""Of those set aside. The rest are only listed."""

_TRIES_IN_ORDER = 3
_BEFORE_THE_RESTART = -sys.float_info.max  # but after never
_LONGEST_RETRY, _LONGEST_THROTTLE = 300.0, 60.0
_SET_ASIDE_WAITS = (5, 300, 1800, *(hours * 3600 for hours in (2, 5, 10, 14, 20, 24)))
"""The schedule that Standard Webhooks suggests."""


def _jittered(seconds: float) -> float:
    return seconds * random.uniform(0.8, 1)


@dataclass(slots=True)
class Letter:
    """An alarm that its owner has yet to get."""

    offset: int
    alarm: Alarm
    why: str = ""
    tries: int = 0
    """It starts again when the alarm is set aside."""
    tried_at: float = -math.inf
    due: float | None = None
    """When it is tried next, if it is set aside."""


@dataclass
class Backoff:
    """When an endpoint may be posted to."""

    failures: int = 0
    any_post_at: float = 0.0
    retry_at: float = 0.0

    def failed(self, letter: Letter, failure: PostFailure, now: float) -> None:
        pause = _jittered(1)
        # A burst of new alarms that each fail once is not a long outage.
        if letter.due is None and (letter.tries or failure.throttles or not self.failures):
            doubled = 2.0 ** min(self.failures, 16)
            self.failures += 1
            self.retry_at = now + _jittered(min(doubled, _LONGEST_RETRY))
            pause = _jittered(min(doubled, _LONGEST_THROTTLE))
        if failure.is_gone:
            self.any_post_at = math.inf
        elif failure.throttles:
            self.any_post_at = now + max(pause, failure.retry_after)


class PostSchedule:
    """For one partition of the alarms. All of an endpoint's share its `Backoff`."""

    def __init__(self, backoff: Backoff, last_tried: int = -1, was_set_aside: bool = False) -> None:
        """The last two are an `EndpointTrouble`'s, and say whose turn it was before a restart."""
        self._backoff, self._last_tried = backoff, last_tried
        self._waiting: dict[int, Letter] = {}
        self._retried: dict[int, Letter] = {}
        """Those that are set aside and have tries left."""
        self._set_aside: dict[int, str] = {}
        self._last_was_refused_again = was_set_aside

    @property
    def is_full(self) -> bool:
        return len(self._waiting) >= MOST_HELD

    @property
    def oldest_waiting(self) -> int | None:
        return next(iter(self._waiting), None)

    def runs_set_aside(self) -> tuple[Run, ...]:
        return as_runs(self._set_aside)

    def add(self, letter: Letter) -> None:
        if letter.offset <= self._last_tried:
            letter.tried_at = _BEFORE_THE_RESTART
        self._waiting[letter.offset] = letter

    def set_aside(self, letter: Letter) -> None:
        letter.tries, letter.due = 0, 0.0
        self._set_aside[letter.offset] = letter.why
        if len(self._retried) < _MOST_RETRIED:
            self._retried[letter.offset] = letter

    def next(self, now: float) -> Letter | None:
        if now < self._backoff.any_post_at:
            return None
        older = next((one for one in self._retried.values() if (one.due or 0) <= now), None)
        if older and not self._last_was_refused_again:
            return older
        return self._next_waiting(now) or older

    def accepted(self, letter: Letter) -> None:
        self._last_was_refused_again = False
        if letter.due is not None:
            del self._retried[letter.offset], self._set_aside[letter.offset]
            return
        self._backoff.failures, self._backoff.retry_at = 0, 0.0
        while (oldest := self._waiting.pop(next(iter(self._waiting)))) is not letter:
            self.set_aside(oldest)

    def failed(self, letter: Letter, failure: PostFailure, now: float) -> None:
        self._backoff.failed(letter, failure, now)
        letter.why, letter.tried_at = failure.why, now
        self._last_was_refused_again = letter.due is not None
        if letter.due is not None:
            self._set_aside[letter.offset] = failure.why
            if letter.tries < len(_SET_ASIDE_WAITS):
                letter.due = now + _jittered(_SET_ASIDE_WAITS[letter.tries])
            else:
                letter.due = math.inf
                del self._retried[letter.offset]
        letter.tries += 1

    def _next_waiting(self, now: float) -> Letter | None:
        if not self._waiting:
            return None
        letter = next(iter(self._waiting.values()))
        if self._backoff.failures >= _TRIES_IN_ORDER or letter.tries >= _TRIES_IN_ORDER:
            letter = min(self._waiting.values(), key=lambda one: one.tried_at)
        return letter if not letter.tries or now >= self._backoff.retry_at else None
