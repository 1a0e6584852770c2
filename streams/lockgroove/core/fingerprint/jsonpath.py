"""The JSONPath forms that a topology may use, matched in one pass over a value.

A set of paths compiles to a deterministic automaton over member names and array indexes, so a
value is walked once however many paths there are, and only where some path can still match.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

NOTHING: Any = object()
"""Stands for a value that is absent, as None stands for null."""

_STEP = re.compile(
    r"""(?P<deep>\.\.)?(?:
          (?(deep)|\.)(?P<name>[^.\[\]\s]+(?:\ +[^.\[\]\s]+)*)
        | \.?\[\s*(?: (?P<index>\d{1,9}) | (?P<any>\*)
                    | '(?P<single>(?:[^'\\]|\\.)*)' | "(?P<double>(?:[^"\\]|\\.)*)" )\s*\]
    )""",
    re.VERBOSE,
)


class PathStep(NamedTuple):
    key: str | int | None
    """A member's name, an array's index, or None for any child."""
    deep: bool


Path = tuple[PathStep, ...]


def parse_path(text: str) -> Path:
    rest = text[1:] if text == "$" or text.startswith(("$.", "$[")) else f".{text}"
    steps = []
    position = 0
    while position < len(rest):
        match = None if text.startswith(".") else _STEP.match(rest, position)
        if match is None:
            raise ValueError(
                f"{text!r} is not a path; use a.b, a[0], a[*].b, a.*.b, $..b or a['x.y']"
            )
        steps.append(PathStep(_key(match), deep=bool(match["deep"])))
        position = match.end()
    return tuple(steps)


def _key(match: re.Match[str]) -> str | int | None:
    if match["any"] or match["name"] == "*":
        return None
    if match["index"]:
        return int(match["index"])
    return match["name"] or re.sub(r"\\(.)", r"\1", match["single"] or match["double"] or "")


class Matcher:
    """One state of the automaton: what is left of each path. States are built as they are met."""

    def __init__(
        self, paths: Iterable[Path], known: dict[frozenset[Path], Matcher] | None = None
    ) -> None:
        self._paths = frozenset(paths)
        self._known = {} if known is None else known
        self.matched = () in self._paths

    def keep(self, value: Any) -> Any:
        """The matched parts of `value` in their own shape, or NOTHING."""
        if self.matched:
            return value
        kept = {
            key: part
            for key, matcher in self._children(value)
            if (part := matcher.keep(value[key])) is not NOTHING
        }
        if not kept:
            return NOTHING
        return kept if type(value) is dict else [kept[index] for index in sorted(kept)]

    def rewrite(self, value: Any, change: Callable[[Any], Any]) -> Any:
        """Apply `change` to each match in place, innermost first. NOTHING removes the match."""
        removed = False
        for key, matcher in self._children(value):
            value[key] = child = matcher.rewrite(value[key], change)
            if child is NOTHING:
                if type(value) is dict:
                    del value[key]
                else:
                    removed = True
        if removed:
            value = [item for item in value if item is not NOTHING]
        return change(value) if self.matched else value

    def remove(self, value: Any) -> Any:
        """Remove each matched member in place, and each object on the way that is then empty."""
        for key, matcher in self._children(value):
            child = value[key]
            if (matcher.matched or matcher.remove(child) == {}) and type(value) is dict:
                del value[key]
        return value

    def first(self, value: Any) -> Any:
        """The first match, or NOTHING."""
        if self.matched:
            return value
        for key, matcher in self._children(value):
            if (found := matcher.first(value[key])) is not NOTHING:
                return found
        return NOTHING

    def members(self) -> list[tuple[str, Matcher]]:
        """Each member that a path names next, and the state that it leads to."""
        return [(key, after) for key, after in self._named.items() if isinstance(key, str)]

    def _children(self, value: Any) -> list[tuple[Any, Matcher]]:
        keys: Any
        if type(value) is dict:
            keys = value
        elif type(value) is list:
            keys = range(len(value))
        else:
            return []
        named, other = self._named, self._other
        if other is None:
            wanted = str if keys is value else int
            return [(k, after) for k, after in named.items() if type(k) is wanted and k in keys]
        # A scalar matters only where a path ends.
        return [
            (key, after)
            for key in keys
            if (after := named.get(key, other)).matched or type(value[key]) in (dict, list)
        ]

    @cached_property
    def _named(self) -> dict[str | int, Matcher]:
        keys = {key for path in self._paths if path and (key := path[0].key) is not None}
        return {key: self._after(key) for key in keys}

    @cached_property
    def _other(self) -> Matcher | None:
        after = self._after(None)
        return after if after._paths else None

    def _after(self, key: str | int | None) -> Matcher:
        live = [path for path in self._paths if path]
        paths = frozenset(
            [path for path in live if path[0].deep]
            + [path[1:] for path in live if path[0].key in (None, key)]
        )
        if paths not in self._known:
            self._known[paths] = Matcher(paths, self._known)
        return self._known[paths]


def compile_paths(texts: Iterable[str]) -> Matcher:
    return Matcher(parse_path(text) for text in texts)
