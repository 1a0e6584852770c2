"""Posts alarms again at an operator's request, while the operator waits."""

import time
from collections.abc import Callable, Iterable, Iterator

from lockgroove.core.model.alarm import Alarm
from lockgroove.notifier.answers import PostFailure
from lockgroove.notifier.webhook import Posting, Webhook

_THROTTLED_TRIES = 3
_LONGEST_WAIT = 60.0

OnWait = Callable[[PostFailure, float], None]


def resend(
    webhook: Webhook, alarms: Iterable[Alarm], on_wait: OnWait
) -> Iterator[tuple[Alarm, PostFailure | None]]:
    """It ends early if the endpoint is gone, stays overloaded, or asks for a long wait."""
    for alarm in alarms:
        failure = _post_patiently(webhook, alarm, on_wait)
        yield alarm, failure
        if failure and (failure.is_gone or failure.throttles):
            return


def _post_patiently(webhook: Webhook, alarm: Alarm, on_wait: OnWait) -> PostFailure | None:
    for tries in range(1, _THROTTLED_TRIES + 1):
        posting = Posting(webhook, alarm)
        while not posting.has_ended():
            pass
        failure = posting.failure
        if not failure or not failure.throttles or failure.is_gone:
            break
        if tries == _THROTTLED_TRIES or failure.retry_after > _LONGEST_WAIT:
            break
        wait = max(failure.retry_after, tries)
        on_wait(failure, wait)
        time.sleep(wait)
    return failure
