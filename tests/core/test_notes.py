"""No note stops the judge, whatever it says and whatever has become of its cause."""

from itertools import product

import pytest

from lockgroove.audit.replay import Range, replay
from lockgroove.core.model.enums import ENDS_A_CALL, NOTES, SKIPS
from lockgroove.core.model.permits import TryEnding
from tests.support.memory import Memory, event, outcome
from tests.support.recordings import MemoryRecording

RULES = '[budget]\ntokens = 50\nage = "1h"\n[account_budget]\ntokens = 80\nper = "1d"'
SAID = [
    None,
    *({"reason": reason} for reason in (*ENDS_A_CALL, *SKIPS)),
    *({"ending": ending} for ending in TryEnding),
    *({"tokens": tokens, "starts": starts} for tokens in (1, 99) for starts in (True, False)),
    {"steps": [{"type": "t"}]},
    {"id": "job", "wiring": "start"},
]
TRIES = [{}, {"tryid": "t" * 16, "spenttokens": 60}, {"tryid": "u" * 16, "tryrecords": 1}]


def deployment():
    settings = {"start": 'account = "x"', "b": 'cause = "optional"\nmode = "observe"'}
    memory = Memory(RULES, top='token_lifetime = "1d"\nretention = "1h"', partitions=1, **settings)
    expired = memory.emit("start")
    memory.wait("2d")
    return memory, expired


@pytest.mark.parametrize("type", sorted(NOTES))
def test_every_note_is_judged_and_replays(type):
    memory, expired = deployment()
    causes = [None, "forged", expired, memory.emit("start")]
    for number, (cause, said, attributes) in enumerate(product(causes, SAID, TRIES)):
        for wiring in ("a", "b", "start"):
            memory.send(wiring, event(type, said, cause, id=f"{number:016}", **attributes))
    memory.wait("2d")
    result = replay(MemoryRecording(memory), Range())
    assert (result.mismatches, result.incomplete) == (0, 0)
    assert result.matched >= len(memory.verdicts) > 2


def test_a_call_that_was_skipped_after_its_token_expired_is_still_on_record():
    memory, expired = deployment()
    skipped = memory.emit("a", expired, {"reason": "tokens"}, "lockgroove.skip")
    assert (outcome(skipped), skipped.verdict.cause) == ("budget-exhausted:tokens", None)
