"""Text for a person at a terminal."""

import difflib
from collections.abc import Iterable, Sequence


def suggestion(word: str, choices: Iterable[str]) -> str:
    """What to tell a user who gave a name that is not one of `choices`."""
    choices = list(choices)
    if close := difflib.get_close_matches(word.strip().lower(), choices, n=1):
        return f"did you mean `{close[0]}`?"
    return f"use one of: {', '.join(choices)}"


def printable(text: object) -> str:
    """One line in which no character can act on a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def abridged(names: Sequence[str], most: int = 4) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
