"""What counts as "the same data": a payload's normal form, and its hash.

A payload is a parsed JSON value (text is a string), `bytes`, or NOTHING for a record with no value.
"""

from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128_digest

from lockgroove.core.fingerprint.jsonpath import NOTHING, compile_paths, parse_path
from lockgroove.core.fingerprint.jsonvalue import compose, spell
from lockgroove.core.fingerprint.patterns import Mask

if TYPE_CHECKING:
    from lockgroove.core.policy.topology import TypeRules


class Normaliser:
    """The compiled settings of one `[types]` table."""

    def __init__(self, rules: "TypeRules") -> None:
        self._only = compile_paths(rules.only) if rules.only else None
        self._subject_masks = [Mask(pattern) for pattern in rules.subject_masks]
        self._ignore = compile_paths(rules.ignore) if rules.ignore else None
        self._ignored_members = _as_members(rules.ignore)
        self._masks = [(compile_paths([mask.path]), Mask(mask.pattern)) for mask in rules.masks]
        self._unordered = compile_paths(rules.unordered) if rules.unordered else None

    def normalise(self, payload: Any) -> Any:
        """The part of `payload` that counts. It may change `payload` in place."""
        # Where `only` finds nothing the whole payload counts, or all such events would be equal.
        if self._only and (kept := self._only.keep(payload)) is not NOTHING:
            payload = kept
        if self._ignored_members is not None:
            for name in self._ignored_members if type(payload) is dict else ():
                payload.pop(name, None)
        elif self._ignore:
            payload = self._ignore.rewrite(payload, _nothing)
        for matcher, mask in self._masks:
            payload = matcher.rewrite(payload, _Masking(mask))
        return self._unordered.rewrite(payload, _sorted) if self._unordered else payload

    def fingerprint(self, payload: Any) -> bytes:
        return digest(self.normalise(payload))

    def mask_subject(self, subject: str) -> str:
        subject = compose(subject)
        for mask in self._subject_masks:
            subject = mask(subject)
        return subject


def digest(content: Any) -> bytes:
    """The hash of a payload as it stands."""
    # No JSON text starts with either tag.
    if content is NOTHING:
        return xxh3_128_digest(b"\x00")
    if type(content) is bytes:
        return xxh3_128_digest(b"\x01" + content)
    return xxh3_128_digest(spell(content))


_Place = tuple[Any, str | int]
"""A container, and a key of it."""


class _Masking:
    """Masks every string in each match of one path, in one payload.

    A path such as `$..body` can match inside its own match, and a string is masked once for each
    match that holds it. Only a string that the last pass changed can change again, so the others
    are not visited twice.
    """

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._changed_in: dict[int, list[_Place]] = {}

    def __call__(self, value: Any) -> Any:
        if type(value) is str:
            return self._mask(value)
        if type(value) in (dict, list):
            changed: list[_Place] = []
            self._visit(value, changed)
            self._changed_in[id(value)] = changed
        return value

    def _visit(self, container: Any, changed: list[_Place]) -> None:
        places = self._changed_in.pop(id(container), None)
        keys = container if type(container) is dict else range(len(container))
        for holder, key in ((container, key) for key in keys) if places is None else places:
            child = holder[key]
            if type(child) in (dict, list):
                self._visit(child, changed)
            elif type(child) is str and (masked := self._mask(child)) != child:
                holder[key] = masked
                changed.append((holder, key))


def _as_members(paths: tuple[str, ...]) -> list[str] | None:
    """Their names, if each path is only a member of the top object, which needs no walk."""
    parsed = list(map(parse_path, paths))
    names = [one[0].key for one in parsed if len(one) == 1 and not one[0].deep]
    members = [name for name in names if type(name) is str]
    return members if len(members) == len(parsed) else None


def _nothing(_: Any) -> Any:
    return NOTHING


def _sorted(value: Any) -> Any:
    return sorted(value, key=spell) if type(value) is list else value
