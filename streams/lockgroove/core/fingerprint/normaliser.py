"""What counts as "the same data": a payload's normal form, and its hash.

A payload is a parsed JSON value (text is a string), `bytes`, or NOTHING for a record with no value.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128_digest

from lockgroove.core.fingerprint.jsonpath import NOTHING, compile_paths
from lockgroove.core.fingerprint.jsonvalue import compose, spell
from lockgroove.core.fingerprint.patterns import Mask

if TYPE_CHECKING:
    from lockgroove.core.policy.topology import TypeRules


class Normaliser:
    """The compiled settings of one `[types]` table."""

    def __init__(self, rules: "TypeRules") -> None:
        self._only = compile_paths(rules.only) if rules.only else None
        self._subject_masks = [Mask(pattern) for pattern in rules.subject_masks]
        steps: list[tuple[tuple[str, ...], Callable[[Any], Any]]] = [
            (rules.ignore, lambda _: NOTHING),
            *(((mask.path,), partial(_masked, Mask(mask.pattern))) for mask in rules.masks),
            (rules.unordered, _sorted),
        ]
        self._rewrites = [(compile_paths(paths), change) for paths, change in steps if paths]

    def normalise(self, payload: Any) -> Any:
        """The part of `payload` that counts. It may change `payload` in place."""
        # Where `only` finds nothing the whole payload counts, or all such events would be equal.
        if self._only and (kept := self._only.keep(payload)) is not NOTHING:
            payload = kept
        for matcher, change in self._rewrites:
            payload = matcher.rewrite(payload, change)
        return payload

    def fingerprint(self, payload: Any) -> bytes:
        content = self.normalise(payload)
        # No JSON text starts with either tag.
        if content is NOTHING:
            return xxh3_128_digest(b"\x00")
        if type(content) is bytes:
            return xxh3_128_digest(b"\x01" + content)
        return xxh3_128_digest(spell(content))

    def mask_subject(self, subject: str) -> str:
        subject = compose(subject)
        for mask in self._subject_masks:
            subject = mask(subject)
        return subject


def _masked(mask: Mask, value: Any) -> Any:
    if type(value) is str:
        return mask(value)
    if type(value) is list:
        return [_masked(mask, item) for item in value]
    if type(value) is dict:
        return {name: _masked(mask, item) for name, item in value.items()}
    return value


def _sorted(value: Any) -> Any:
    return sorted(value, key=spell) if type(value) is list else value
