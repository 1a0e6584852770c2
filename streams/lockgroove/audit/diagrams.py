"""A lineage as Mermaid and as Graphviz DOT. Producers choose types, so labels are escaped."""

from collections.abc import Iterator

from lockgroove.audit.outline import OutlineNode, walk
from lockgroove.text.display import abridged, printable

_FILLS = {"suppressed-loop": "#fbd5d5", "budget-exhausted": "#fdecc8", "rejected": "#ecdcf7"}


def fold_label(fold: OutlineNode) -> str:
    return f"{fold.count:,} more" + (f", {fold.refused:,} of them refused" if fold.refused else "")


def mermaid(trees: list[OutlineNode]) -> Iterator[str]:
    def escaped(text: str) -> str:
        return "".join(c if c.isalnum() or c in " .,-()" else f"#{ord(c)};" for c in text)

    names = _names(trees)
    yield "flowchart TD"
    for node, name in names.items():
        yield f'    {name}["{"<br>".join(map(escaped, _label(node)))}"]'
        if node.row and node.row.verdict in _FILLS:
            yield f"    style {name} fill:{_FILLS[node.row.verdict]},color:#000"
    for start, end, repeats in _edges(trees, names):
        yield f"    {start} {'-. repeats .->' if repeats else '-->'} {end}"


def dot(trees: list[OutlineNode]) -> Iterator[str]:
    def escaped(text: str) -> str:
        return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    names = _names(trees)
    yield "digraph lineage {"
    yield '    node [shape=box, style="rounded,filled", fillcolor=white];'
    for node, name in names.items():
        label = "\\n".join(map(escaped, _label(node)))
        fill = _FILLS.get(node.row.verdict if node.row else "", "white")
        yield f'    {name} [label="{label}", fillcolor="{fill}"];'
    for start, end, repeats in _edges(trees, names):
        style = ' [label="repeats", style=dashed, color=red, constraint=false]' if repeats else ""
        yield f"    {start} -> {end}{style};"
    yield "}"


def _names(trees: list[OutlineNode]) -> dict[OutlineNode, str]:
    return {node: f"n{number}" for number, (node, _, _) in enumerate(walk(trees))}


def _label(node: OutlineNode) -> list[str]:
    row = node.row
    if row is None:
        return [fold_label(node)]
    outcome = f"{row.verdict} ({row.reason})" if row.reason else row.verdict
    lines = [printable(row.type), f"{row.wiring}, depth {row.depth}", outcome]
    if row.links:
        lines.append(printable(f"also caused by {abridged(row.links.split(','), 1)}"))
    return lines


def _edges(
    trees: list[OutlineNode], names: dict[OutlineNode, str]
) -> Iterator[tuple[str, str, bool]]:
    by_offset = {node.row.offset: name for node, name in names.items() if node.row}
    for node, parent, _ in walk(trees):
        if parent:
            yield names[parent], names[node], False
        if node.row and node.row.repeats in by_offset:
            yield names[node], by_offset[node.row.repeats], True
