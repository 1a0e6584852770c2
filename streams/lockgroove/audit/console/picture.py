"""A lineage as the rows of a commit graph. Each run of hidden rows is a fold that can be opened."""

from collections.abc import Collection
from itertools import groupby
from typing import Any

from lockgroove.audit.diagrams import fold_label
from lockgroove.audit.history import History
from lockgroove.audit.index import Row
from lockgroove.audit.outline import OutlineNode, outline, walk

OPENED_AT_ONCE = 250


def picture(
    history: History, rows: list[Row], focus: Row, opened: Collection[int] = ()
) -> list[dict[str, Any]]:
    """`opened` holds the `key` of each fold that is to show its first rows."""
    in_view = {node.row.offset for node, _, _ in walk(outline(rows, focus)) if node.row}
    placed, left = _in_order(rows), 0
    for row, _ in placed:
        left = OPENED_AT_ONCE if row.offset in opened else left * (row.offset not in in_view)
        if left:
            in_view.add(row.offset)
            left -= 1

    drawn: list[dict[str, Any]] = []
    numbers: dict[int | None, int] = {}
    for is_shown, group in groupby(placed, lambda one: one[0].offset in in_view):
        run = list(group)
        for some in [[one] for one in run] if is_shown else [run]:
            outermost, lane = min(some, key=lambda one: one[1])
            place = {"parent": numbers.get(outermost.cause), "lane": lane}
            hidden = [row for row, _ in some]
            numbers |= {row.offset: len(drawn) for row in hidden}
            drawn.append((history.describe(outermost) if is_shown else _fold(hidden)) | place)
    return drawn


def _in_order(rows: list[Row]) -> list[tuple[Row, int]]:
    """From the top down, with lanes. The largest branch comes last, and keeps its cause's lane."""
    trees, sizes = outline(rows, folded=False), dict[OutlineNode, int]()
    for node, _, _ in reversed(list(walk(trees))):
        node.children.sort(key=sizes.__getitem__)
        sizes[node] = 1 + sum(sizes[child] for child in node.children)
    return [(node.row, lane) for node, _, lane in walk(trees) if node.row]


def _fold(rows: list[Row]) -> dict[str, Any]:
    fold = OutlineNode(None, len(rows), sum(row.reason is not None for row in rows))
    return {"fold": fold_label(fold), "key": rows[0].offset, "count": len(rows)}
