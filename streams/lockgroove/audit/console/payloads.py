"""Two payloads side by side. A line is marked by its place, and not by its text alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from lockgroove.wire.records import Record
from lockgroove.wire.reports import payload_json

_SHOWN = 100_000  # characters
_CUT = "… (cut short)"


@dataclass
class _Container:
    place: int
    is_array: bool
    members: int = 0


def pretty(record: Record) -> str:
    text = _whole(record)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}\n{_CUT}"


def compared(one: Record, other: Record) -> list[dict[str, Any]]:
    """For each, its lines with whether they differ, and how many differ in all."""
    sides = [list(_placed_lines(_whole(record))) for record in (one, other)]
    answers = []
    for mine, theirs in (sides, sides[::-1]):
        known = {fact for _, fact in theirs}
        lines, room = [], _SHOWN
        for text, fact in mine:
            if room > 0:
                lines.append({"text": text[:room], "differs": fact not in known})
            room -= len(text) + 1
        if room < -1:
            lines.append({"text": _CUT, "differs": False})
        answers.append({"lines": lines, "differing": sum(fact not in known for _, fact in mine)})
    return answers


def _whole(record: Record) -> str:
    payload = payload_json(record)
    return msgspec.json.format(msgspec.json.encode(payload.get("data", payload or None))).decode()


def _placed_lines(text: str) -> Iterator[tuple[str, tuple[int, str]]]:
    """Each line, and what it states: a hash of its place, and its text.

    Formatted JSON has one value or one bracket on each line, and a member's line has its name.
    """
    within = [_Container(0, is_array=False)]
    for line in text.split("\n"):
        said, parent = line.strip(" ").removesuffix(","), within[-1]
        if said in ("}", "]"):
            yield line, (within.pop().place, said)
            continue
        place = hash((parent.place, parent.members * parent.is_array))
        parent.members += 1
        yield line, (place, said)
        if said.endswith(("{", "[")):
            within.append(_Container(hash((place, said)), is_array=said.endswith("[")))
