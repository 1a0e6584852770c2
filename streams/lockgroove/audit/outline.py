"""A lineage folded to what a person can take in. Refusals, and what they repeat, stay in view."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from lockgroove.audit.index import Row

_AT_EACH_END = 3
_REFUSALS_KEPT = 8  # at each end
_ROWS = 80  # Past this many, a branch with nothing marked in it is folded whole.


@dataclass(eq=False)
class OutlineNode:
    """An event, or with no `row` a fold of `count` events."""

    row: Row | None
    count: int = 1
    refused: int = 0
    children: list["OutlineNode"] = field(default_factory=list)
    """The branch that goes on is the last."""


def outline(rows: list[Row], focus: Row | None = None, *, folded: bool = True) -> list[OutlineNode]:
    """The trees of a lineage's rows, in journal order. There are several if causes are gone."""
    known = {row.offset for row in rows}
    tops = [row for row in rows if row.cause not in known]
    if folded:
        return _Folder(rows, focus).branches(tops)
    shown = {row.offset: OutlineNode(row) for row in rows}
    for row in rows:
        if row.cause in shown:
            shown[row.cause].children.append(shown[row.offset])
    return [shown[row.offset] for row in tops]


def walk(trees: list[OutlineNode]) -> Iterator[tuple[OutlineNode, OutlineNode | None, int]]:
    """Each node from the top down, with its parent and its lane."""
    stack: list[tuple[OutlineNode, OutlineNode | None, int]] = [
        (one, None, 0) for one in reversed(trees)
    ]
    while stack:
        node, _, lane = top = stack.pop()
        yield top
        stack += [(one, node, lane + (at > 0)) for at, one in enumerate(reversed(node.children))]


class _Folder:
    def __init__(self, rows: list[Row], focus: Row | None) -> None:
        notable = [row for row in rows if row.reason or row.verdict != "delivered"]
        kept = [*notable[:_REFUSALS_KEPT], *notable[-_REFUSALS_KEPT:], *([focus] if focus else [])]
        self._marked = {offset for row in kept for offset in (row.offset, row.repeats)}
        self._children: dict[int | None, list[Row]] = defaultdict(list)
        self._size = {row.offset: 1 for row in rows}
        self._refused = {row.offset: int(row.reason is not None) for row in rows}
        self._leads_to_mark = set(self._marked)
        self._rows = 0
        for row in rows:
            self._children[row.cause].append(row)
        for row in reversed(rows):
            if row.cause in self._size:
                self._size[row.cause] += self._size[row.offset]
                self._refused[row.cause] += self._refused[row.offset]
                if row.offset in self._leads_to_mark:
                    self._leads_to_mark.add(row.cause)

    def branches(self, tops: list[Row]) -> list[OutlineNode]:
        shown: list[OutlineNode] = []
        hidden: list[Row] = []
        for at, row in enumerate(tops):
            fits = self._rows < _ROWS and (at < _AT_EACH_END or len(tops) <= _AT_EACH_END + 1)
            if fits or row.offset in self._leads_to_mark or not self._rows:
                shown.append(self._spine(row))
            else:
                hidden.append(row)
        return [*shown, self._fold(hidden)] if hidden else shown

    def _spine(self, top: Row) -> OutlineNode:
        """Follow the largest branch down, so that recursion goes only into ever smaller ones."""
        spine: list[tuple[Row, list[Row]]] = []
        row: Row | None = top
        while row:
            effects = self._children.get(row.offset, [])
            onward = max(reversed(effects), key=lambda one: self._size[one.offset], default=None)
            spine.append((row, [one for one in effects if one is not onward]))
            row = onward

        nodes: list[OutlineNode] = []
        for is_plain, group in groupby(spine, self._is_plain):
            run = list(group)
            folds = is_plain and len(run) > 2 * _AT_EACH_END + 1
            nodes += map(self._show, run[:_AT_EACH_END] if folds else run)
            if folds:
                nodes.append(self._fold([run[_AT_EACH_END][0]], less=run[-_AT_EACH_END][0]))
                nodes += map(self._show, run[-_AT_EACH_END:])
        for node, after in pairwise(nodes):
            node.children.append(after)
        return nodes[0]

    def _is_plain(self, step: tuple[Row, list[Row]]) -> bool:
        row, sides = step
        return row.offset not in self._marked and all(
            one.offset not in self._leads_to_mark for one in sides
        )

    def _show(self, step: tuple[Row, list[Row]]) -> OutlineNode:
        self._rows += 1
        return OutlineNode(step[0], children=self.branches(step[1]))

    def _fold(self, tops: list[Row], less: Row | None = None) -> OutlineNode:
        count, refused = (
            sum(totals[row.offset] for row in tops) - (totals[less.offset] if less else 0)
            for totals in (self._size, self._refused)
        )
        return OutlineNode(None, count, refused)
