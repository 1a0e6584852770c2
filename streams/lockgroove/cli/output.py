"""Writing to a terminal. Users' text goes through `line` or `say`, and so stays text."""

import sys
from typing import Any, NoReturn

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lockgroove.text.display import printable

STYLES = {
    "delivered": "green",
    "suppressed-loop": "bold red",
    "budget-exhausted": "bold yellow",
    "rejected": "bold magenta",
    "unreached": "dim",
    "info": "cyan",
    "warning": "bold yellow",
    "critical": "bold red",
}

Part = str | tuple[str, str]
console = Console(soft_wrap=True, highlight=False)


def line(*parts: Part) -> Text:
    """One line, of plain parts and (text, style) parts."""
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text), style) for text, style in styled))


def say(*parts: Part) -> None:
    text = line(*parts)
    if console.is_terminal:
        console.print(text)
    else:  # Rich takes far longer than the line is worth.
        print(text.plain)


def say_indented(paragraph: str, indent: str = "    ") -> None:
    for one in paragraph.split("\n"):
        say(indent, one)


def table(headings: list[str], rows: list[list[Part]]) -> None:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in rows:
        grid.add_row(*map(line, row))
    Console(highlight=False, width=None if console.is_terminal else 1000).print(grid)


def write_json(value: Any) -> None:
    text = msgspec.json.encode(value).decode()
    if not (text.isascii() and "\x7f" not in text):
        # JSON leaves some control characters bare, and they can act on a terminal.
        is_utf8 = sys.stdout.encoding.lower() == "utf-8"
        text = "".join(
            c if c.isprintable() and (is_utf8 or c.isascii()) else _escaped(c) for c in text
        )
    print(text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def fail(message: str, status: int = 1) -> NoReturn:
    for one in message.split("\n"):
        print(f"error: {printable(one)}", file=sys.stderr)
    sys.exit(status)


def _escaped(character: str) -> str:
    units = character.encode("utf-16-be").hex()
    return "".join(f"\\u{units[at : at + 4]}" for at in range(0, len(units), 4))
