"""A payload on its way through a person's editor."""

import difflib

import msgspec

from lockgroove.text.files import decode_text
from lockgroove.wire.payloads import is_utf8_text


def for_editing(payload: bytes) -> bytes:
    """JSON with a member on each line, and its digits untouched. Anything else as it is."""
    try:
        return (
            msgspec.json.format(payload) + b"\n"
            if payload.lstrip()[:1] in (b"{", b"[")
            else payload
        )
    except (msgspec.DecodeError, RecursionError):
        return payload


def as_saved(content: bytes, content_type: str | None, name: str) -> bytes:
    """Text that an editor saved with a byte order mark, as plain UTF-8."""
    marked = content.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"))
    return decode_text(content, name).encode() if marked and is_utf8_text(content_type) else content


def difference(refused: bytes | None, corrected: bytes | None) -> list[str]:
    """A unified diff. JSON is laid out alike on both sides first, so that only changes show."""
    before, after = (
        for_editing(payload or b"").decode(errors="backslashreplace").splitlines()
        for payload in (refused, corrected)
    )
    return list(difflib.unified_diff(before, after, "refused", "corrected", lineterm=""))
