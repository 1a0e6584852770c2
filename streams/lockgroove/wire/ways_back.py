"""What the stamp reads from a record so that it, or its echo, can rejoin a lineage."""

from functools import lru_cache
from typing import Any, NamedTuple

from lockgroove.core.fingerprint.jsonpath import NOTHING, Matcher, compile_paths
from lockgroove.core.fingerprint.jsonvalue import compose, scalar_text, spell
from lockgroove.core.fingerprint.patterns import name_matches
from lockgroove.core.model.enums import Via
from lockgroove.core.model.journal import Expect
from lockgroove.core.model.tokens import Keyring
from lockgroove.core.policy.topology import Echo, Topology, Wiring
from lockgroove.wire import embedded_tokens
from lockgroove.wire.faults import if_possible
from lockgroove.wire.records import RawRecord
from lockgroove.wire.skimming import skim

SUBJECT = "@subject"
"""Stands for the event's subject, among the paths of an echo."""


class FoundToken(NamedTuple):
    payload: Any
    """Without the token."""
    token: str | None
    via: Via | None


@lru_cache(maxsize=4096)
def _path(text: str) -> Matcher:
    return compile_paths([text])


def find_token(
    wiring: Wiring, raw: RawRecord, payload: Any, token: str | None, *, several: bool = False
) -> FoundToken:
    """`token` is that of `ce_lineagetoken`, which comes first.

    With `several`, the result has every token of the headers, separated by commas.
    """
    found = [(token, Via.HEADER)]
    for name, value in raw.headers or () if wiring.token_header else ():
        if value and name.lower() == wiring.token_header:
            text = value.decode(errors="replace").strip()
            if wiring.token_header != "baggage":
                found.append((text, Via.HEADER))
            elif several:
                found += ((one, Via.BAGGAGE) for one in embedded_tokens.all_from_baggage(text))
            else:
                found.append((embedded_tokens.from_baggage(text), Via.BAGGAGE))
    if several and len(named := {one: via for one, via in reversed(found) if one}) > 1:
        tokens = list(dict.fromkeys(one for one, _ in found if one))
        found = [(",".join(tokens), named[tokens[0]])]
    if wiring.token_from:
        payload, token = embedded_tokens.take_from_field(payload, _path(wiring.token_from))
        found.append((token, Via.FIELD))
    if wiring.token_in_text:
        payload, token = embedded_tokens.take_from_text(payload, _path(wiring.token_in_text))
        found.append((token, Via.TEXT))
    return next(
        (FoundToken(payload, *one) for one in found if one[0]), FoundToken(payload, None, None)
    )


def salvage_token(
    wiring: Wiring, raw: RawRecord, payload: Any, token: str | None, *, several: bool = False
) -> FoundToken:
    """`find_token` for a record whose reading has failed once, and may have left no payload."""
    with if_possible():
        paths = [_path(one) for one in (wiring.token_from, wiring.token_in_text) if one]
        if payload is NOTHING and paths:
            payload = skim(raw.value or b"", paths)
        return find_token(wiring, raw, payload, token, several=several)
    with if_possible():
        return find_token(wiring, raw, NOTHING, token, several=several)
    return FoundToken(payload, token, Via.HEADER if token else None)


class JoinKeys:
    """The keyed hashes on which an outbound event and an inbound one meet."""

    def __init__(self, topology: Topology, keyring: Keyring) -> None:
        self._wirings = topology.wirings
        self._hash = keyring.hash
        self.echoes = [(name, echo) for name, one in self._wirings.items() for echo in one.echoes]

    def expected_echoes(self, type: str, subject: str | None, payload: Any) -> tuple[Expect, ...]:
        keys = (
            (wiring, echo, self._of_echo(wiring, echo, list(echo.match), subject, payload))
            for wiring, echo in self.echoes
            if name_matches(echo.of, type)
        )
        return tuple(
            Expect(wiring, key, Via.ECHO, echo.within) for wiring, echo, key in keys if key
        )

    def expected_id(self, note: Any) -> Expect | None:
        """None unless the note names an id, and a source that looks for ids."""
        name, id = (
            scalar_text(note.get(key)) if type(note) is dict else None for key in ("wiring", "id")
        )
        wiring = self._wirings.get(name or "")
        if not (name and id and wiring and wiring.join_id_from):
            return None
        return Expect(name, self._of_id(name, id), Via.ID, wiring.join_within)

    def probes(self, name: str, type: str, subject: str | None, payload: Any) -> tuple[bytes, ...]:
        wiring = self._wirings[name]
        id = scalar_text(_path(wiring.join_id_from).first(payload)) if wiring.join_id_from else None
        keys = [self._of_id(name, id)] if id else []
        keys += (
            self._of_echo(name, echo, list(echo.match.values()), subject, payload)
            for echo in wiring.echoes
            if name_matches(echo.type, type)
        )
        return tuple(filter(None, keys))

    def _of_id(self, wiring: str, id: str) -> bytes:
        return self._hash(b"id", wiring.encode(), id.encode())

    def _of_echo(
        self, wiring: str, echo: Echo, paths: list[str], subject: str | None, payload: Any
    ) -> bytes:
        """Empty if a field is missing, as two events that both lack it are not thereby alike."""
        named = compose(subject) if subject else NOTHING
        values = [named if path == SUBJECT else _path(path).first(payload) for path in paths]
        if any(value is NOTHING or type(value) is bytes for value in values):
            return b""
        # Services differ on whether an id is a number or text.
        texts = (spell(scalar_text(value) or value) for value in values)
        return self._hash(b"echo", wiring.encode(), echo.of.encode(), echo.type.encode(), *texts)
