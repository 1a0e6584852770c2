"""JSON by value: one spelling for each value, whoever serialised it.

Numbers never pass through a float. One that is not a short integer is held as a `Raw` of its
canonical digits.
"""

import json
import re
import unicodedata
from typing import Any, NoReturn

import msgspec
import re2
from msgspec import Raw

from lockgroove.core.model.enums import Reason
from lockgroove.core.model.errors import UnreadableError

MAX_NESTING = 128

# Longer numbers keep an exponent, so that "1e999999" never expands.
_PLAIN_DIGITS = 40
_LONG_NUMBER = b"0" * (_PLAIN_DIGITS + 1)
_OUTLINE = bytes.maketrans(b"123456789[", b"000000000{")
"""Makes all digits alike, and both opening brackets, so that each takes one search."""

_SURROGATE = re.compile("[\ud800-\udfff]")
_QUIETLY = re2.Options()
_QUIETLY.log_errors = False  # It would write a line each time it falls back on a slower search.
_MARK_RUN = re2.compile(r"\pM{64}", _QUIETLY)


def _number(text: str) -> int | Raw:
    mantissa, _, power = text.lower().partition("e")
    whole, _, fraction = mantissa.removeprefix("-").partition(".")
    padded = (whole + fraction).lstrip("0")
    digits = padded.rstrip("0")
    if not digits:
        return 0
    if len(power) > _PLAIN_DIGITS:
        return Raw(text)
    sign = "-" if text[0] == "-" else ""
    exponent = int(power or 0) - len(fraction) + len(padded) - len(digits)
    if exponent < -_PLAIN_DIGITS or len(digits) + exponent > _PLAIN_DIGITS:
        return Raw(f"{sign}{digits}e{exponent}")
    if exponent >= 0:
        return int(sign + digits + "0" * exponent)
    digits = digits.rjust(1 - exponent, "0")
    return Raw(f"{sign}{digits[:exponent]}.{digits[exponent:]}")


def _short_fraction(text: str) -> int | Raw:
    if text[-1] == "0" or "e" in text or "E" in text:
        return _number(text)
    return Raw(text)


def _refuse_constant(name: str) -> NoReturn:
    raise UnreadableError(Reason.BAD_JSON, f"JSON has no {name}")


_decode_quickly = msgspec.json.Decoder(float_hook=_short_fraction).decode
_decode_anything = json.JSONDecoder(
    parse_float=_number, parse_int=_number, parse_constant=_refuse_constant
).decode

spell = msgspec.json.Encoder(order="sorted").encode
"""The canonical bytes of a parsed value."""


def parse(document: bytes, *, max_nesting: int = MAX_NESTING) -> Any:
    """The value of a JSON document, with its strings in NFC."""
    document = document.removeprefix(b"\xef\xbb\xbf")
    has_long_number, containers = _outline(document)
    try:
        value = _decode(document, has_long_number)
    except RecursionError:
        raise _too_deep() from None
    if containers > max_nesting:
        _check_nesting(value, max_nesting)
    if document.isascii() and (b"\\" not in document or b"\\u" not in document):
        return value
    return _composed(value)


def decode_utf8(document: bytes, what: str = "the payload") -> str:
    try:
        return document.decode()
    except UnicodeDecodeError as error:
        raise UnreadableError(
            Reason.BAD_UTF8, f"{what} is not UTF-8 at byte {error.start}"
        ) from None


def compose(text: str) -> str:
    """`text` in NFC, and safe to encode."""
    if text.isascii():
        return text
    # JSON can carry half of a surrogate pair, which UTF-8 cannot.
    text = _SURROGATE.sub(lambda half: f"\uffff{ord(half[0]):x}", text)
    if unicodedata.is_normalized("NFC", text):
        return text
    # Reordering a run of combining marks is quadratic, so runs that no script has are split.
    split: str = _MARK_RUN.sub(lambda run: run[0] + "\u034f", text) if len(text) > 64 else text
    return unicodedata.normalize("NFC", split)


def scalar_text(value: Any) -> str | None:
    """A string or a number as text; None for any other value."""
    if isinstance(value, str):
        return value
    if isinstance(value, Raw):
        return bytes(value).decode()
    return str(value) if type(value) is int else None


def _outline(document: bytes) -> tuple[bool, int]:
    """Whether it may have a long number, and at most how many objects and arrays it has."""
    outline = document.translate(_OUTLINE)
    # `count` looks at each byte in turn, which takes five times as long.
    return _LONG_NUMBER in outline, len(outline) - len(outline.replace(b"{", b""))


def _decode(document: bytes, has_long_number: bool) -> Any:
    if not has_long_number:
        try:
            return _decode_quickly(document)
        except (msgspec.DecodeError, UnicodeDecodeError):
            pass  # The slower reader takes lone surrogates, and says where a fault is.
    try:
        return _decode_anything(decode_utf8(document))
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise UnreadableError(Reason.BAD_JSON, f"the JSON breaks at {where}") from None


def _too_deep() -> UnreadableError:
    return UnreadableError(Reason.TOO_DEEP, f"the JSON nests past {MAX_NESTING} levels")


def _check_nesting(value: Any, max_nesting: int) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(max_nesting):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise _too_deep()


def _composed(value: Any) -> Any:
    """It works in place, as a copy would double the memory that a large payload takes."""
    if type(value) is str:
        return compose(value)
    if type(value) is list:
        for index, item in enumerate(value):
            value[index] = _composed(item)
    if type(value) is not dict:
        return value
    for name, item in value.items():
        value[name] = _composed(item)
    members = {compose(name): item for name, item in value.items()}
    if len(members) == len(value):
        return members
    # Two names differ only in composition. Escaping them keeps both members.
    return {ascii(name): item for name, item in value.items()}
