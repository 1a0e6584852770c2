"""Draws a lineage. A chain runs straight down, so depth costs no width; long runs are folded."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

from lockgroove.cli.output import Part, say

_KEPT_AT_EACH_END = 3
_WIDEST_INDENT = 60

T = TypeVar("T")


class TreeRow(NamedTuple):
    parts: list[Part]
    foldable: bool
    kind: str


def draw_tree(root: T, children: Callable[[T], Sequence[T]], row: Callable[[T], TreeRow]) -> None:
    rows = _walk(root, children, row)
    for (indent, foldable, kind), run in groupby(rows, lambda one: (one[0], *one[2][1:])):
        shown = list(run)
        hidden = len(shown) - 2 * _KEPT_AT_EACH_END
        if foldable and hidden > 1:
            fold = TreeRow([(f"{hidden:,} more {kind}", "dim")], foldable, kind)
            shown[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END] = [(indent, "⋮  ", fold)]
        for _, joint, one in shown:
            say((indent + joint, "dim"), *one.parts)


def _walk(
    root: T, children: Callable[[T], Sequence[T]], row: Callable[[T], TreeRow]
) -> Iterator[tuple[str, str, TreeRow]]:
    # A stack of our own, as a lineage may be deeper than Python's.
    stack = [(root, "", "●  ", "")]
    while stack:
        node, indent, joint, below = stack.pop()
        yield indent, joint, row(node)
        if not (effects := children(node)):
            continue
        *others, last = effects
        if not others:
            stack.append((last, below, "↓  ", below))
            continue
        stack.append((last, below, "└─ ", (below + "   ")[-_WIDEST_INDENT:]))
        further = (below + "│  ")[-_WIDEST_INDENT:]
        stack += [(child, below, "├─ ", further) for child in reversed(others)]
