"""Text as people save it, and text as a terminal may safely show it."""

import codecs
import difflib
from collections.abc import Iterable
from pathlib import Path

from lockgroove.core.errors import LockgrooveError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise LockgrooveError(f"{path}: cannot be read: {error.strerror}") from None


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), str(path))


def write_new(path: Path, content: bytes) -> None:
    """Write a file that does not exist yet. One that does may hold someone's work."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise LockgrooveError(f"{path}: {error.strerror}; choose another name") from None


def decode_text(content: bytes, name: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark, and with any line ends."""
    encoding = _encoding_of(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise LockgrooveError(
            f"{name}: line {line}: this is not {encoding.upper()}; save the file as UTF-8"
        ) from None
    return _tidied(text)


def decode_leniently(content: bytes) -> str:
    """For a log, where one bad byte must not hide the other lines."""
    return _tidied(content.decode(_encoding_of(content), errors="replace"))


def _encoding_of(content: bytes) -> str:
    encoding = next((encoding for mark, encoding in _MARKS if content.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\x00" in content[:2]:
        return "utf-16-be" if content[0] == 0 else "utf-16-le"
    return encoding


def _tidied(text: str) -> str:
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The mend for a name that is not one of `choices`."""
    choices = list(choices)
    if close := difflib.get_close_matches(word.strip().lower(), choices, n=1):
        return f"did you mean `{close[0]}`?"
    return f"use one of: {', '.join(choices)}"


def printable(text: object) -> str:
    """One line in which no character can act on a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
