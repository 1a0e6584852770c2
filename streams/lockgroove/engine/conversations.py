"""Reads conversations back from the journal for the watch, so that the judge keeps no words.

Turns are cached in memory, so each is fetched about once. Nothing here is stored.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from lockgroove.core.alarms.rehash import Utterance, is_rehash, read_turn
from lockgroove.core.model.enums import AlarmKind
from lockgroove.core.model.journal import EventId, stamp_of
from lockgroove.core.model.turns import NO_PROSE
from lockgroove.core.model.verdict import Signal
from lockgroove.core.policy.compiled import Policy
from lockgroove.engine.ports import Fetch
from lockgroove.wire.controls import ControlLog
from lockgroove.wire.faults import class_of
from lockgroove.wire.framing import decode_journal_record
from lockgroove.wire.payloads import comparable_payload
from lockgroove.wire.records import RawRecord

# Other alarms and trips wait meanwhile. A conversation that is left out comes up again.
_FETCHED_PER_CALL = 400
_WORDS_CACHED = 400_000
_WORDS_FOR_ANY_TURN = 20

_Place = tuple[int, int]


class Conversations:
    def __init__(
        self, controls: ControlLog, fetch: Fetch, unread: Callable[[str, str], object]
    ) -> None:
        """`unread` is told the event and the cause whenever a conversation is left out."""
        self._controls, self._fetch, self._unread = controls, fetch, unread
        self._turns: OrderedDict[_Place, Utterance] = OrderedDict()
        self._words = 0
        self._policy: Policy | None = None

    def check(self, signals: Sequence[Signal]) -> list[Signal]:
        """What is to be raised for the paths that these signals list."""
        if self._policy is not self._controls.policy:
            self._policy, self._words = self._controls.policy, 0
            self._turns.clear()
        chosen, missing = self._choose(signals)
        try:
            self._read(missing)
        except Exception as error:  # A guess is never worth holding up the other alarms.
            self._unread(chosen[0].event, class_of(error))
            chosen = []
        found = list(filter(None, map(self._finding, chosen)))
        while self._words > _WORDS_CACHED:
            self._words -= _weight(self._turns.popitem(last=False)[1])
        return found

    def _finding(self, signal: Signal) -> Signal | None:
        turns = self._recall(_path(signal))
        if is_rehash(turns):
            return signal
        if turns and not any(turn.is_prose for turn in turns):
            return replace(signal, kind=AlarmKind.IGNORED, reason=NO_PROSE, evidence=None)
        return None

    def _choose(self, signals: Sequence[Signal]) -> tuple[list[Signal], set[_Place]]:
        missing: set[_Place] = set()
        for count, signal in enumerate(signals):
            if len(missing) >= _FETCHED_PER_CALL:
                self._unread(signal.event, f"{len(signals) - count} too many at once")
                return list(signals[:count]), missing
            missing.update(one for one in _path(signal) if one not in self._turns)
        return list(signals), missing

    def _read(self, places: set[_Place]) -> None:
        journal = self._controls.names.journal
        wanted = [((journal, partition), offset) for partition, offset in sorted(places)]
        for raw in self._fetch(wanted) if wanted else ():
            self._turns[raw.partition, raw.offset] = turn = self._turn_of(raw)
            self._words += _weight(turn)

    def _turn_of(self, raw: RawRecord) -> Utterance:
        entry, record = decode_journal_record(raw)
        stamp = stamp_of(entry)
        assert stamp, "only events are on a path"
        settings = self._controls.policy.for_type(stamp.type)
        if not (record and settings.prose):
            return Utterance(stamp.key)
        return read_turn(stamp.key, comparable_payload(record), settings)

    def _recall(self, path: list[_Place]) -> list[Utterance]:
        """Less the oldest, if the journal has deleted them."""
        held = [one for one in path if one in self._turns]
        for place in held:
            self._turns.move_to_end(place)
        return [self._turns[one] for one in held]


def _path(signal: Signal) -> list[_Place]:
    events = [hop.event for hop in signal.evidence.path] if signal.evidence else []
    return [EventId.parse(one)[1:] for one in (*events, signal.event)]


def _weight(turn: Utterance) -> int:
    return len(turn.content) + len(turn.phrases) + _WORDS_FOR_ANY_TURN
