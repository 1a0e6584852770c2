"""Reads and writes the files that users name."""

import json
from pathlib import Path

from lockgroove.core.model.errors import LockgrooveError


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
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        expected = error.encoding.upper()
        raise LockgrooveError(
            f"{name}: line {line}: this is not {expected}; save the file as UTF-8"
        ) from None
    return _tidied(text)


def decode_leniently(content: bytes) -> str:
    """For a log, where one bad byte must not hide the other lines."""
    return _tidied(content.decode(json.detect_encoding(content), errors="replace"))


def _tidied(text: str) -> str:
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
