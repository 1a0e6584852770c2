"""Turns whatever a tool takes or returns into JSON values that differ when the originals do."""

import ast
import dataclasses
import json
import math
import secrets
from collections.abc import Mapping
from contextlib import suppress
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal, Inexact
from typing import Any

import msgspec
from pydantic import BaseModel
from xxhash import xxh3_128_hexdigest

_DEEPEST = 50
_LONGEST_LITERAL = 256 << 10  # Python's parser takes hundreds of bytes for each value.
_MOST_BITS = 14_000  # Python refuses to write a much longer integer in decimal.
_UNROUNDED = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[Inexact])


def as_json(value: object) -> Any:
    try:
        return _convert(value, _DEEPEST)
    except RecursionError:
        return _unlike_any_other()


def parse_arguments(arguments: object) -> Any:
    """Models send arguments as JSON text, and now and then as text that is not JSON."""
    if isinstance(arguments, str):
        try:
            arguments = _read_json(arguments or "{}")
        except (ValueError, RecursionError):
            return arguments
    return as_json({} if arguments is None else arguments)


def parse_result(result: object) -> Any:
    """A model gets a tool's dict or list as text: JSON, or what Python prints."""
    if isinstance(result, str) and result.lstrip().startswith(("{", "[")):
        readers = (_read_json, _read_literal) if len(result) <= _LONGEST_LITERAL else (_read_json,)
        for read in readers:
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return as_json(read(result))
    return as_json(result)


def value_hash(value: Any) -> str:
    return xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def _read_json(text: str) -> Any:
    return json.loads(text, parse_float=_float_if_exact)


def _read_literal(text: str) -> Any:
    source = text.lstrip().encode()
    tree, lines = ast.parse(source, mode="eval"), source.splitlines()
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, float):
            digits = lines[node.lineno - 1][node.col_offset : node.end_col_offset]
            node.value = _float_if_exact(digits.decode())
    return ast.literal_eval(tree)


def _float_if_exact(digits: str) -> float | str:
    """Two numbers that round to one float would make a false loop, so they keep their digits."""
    number = float(digits)
    try:
        exact = Decimal(digits).normalize(_UNROUNDED)
    except ArithmeticError:  # The exponent is too long.
        return digits
    return number if Decimal(repr(number)) == exact else str(exact)


def _convert(value: object, room: int) -> Any:
    if not room:
        raise RecursionError
    if type(value) is int and value.bit_length() > _MOST_BITS:
        return hex(value)
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)  # A subclass, such as LangChain's `message.text`.
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return f"data:;xxh3,{xxh3_128_hexdigest(bytes(value))}"
    if isinstance(value, BaseModel):
        value = dict(iter(value))
    elif dataclasses.is_dataclass(value):
        value = {one.name: getattr(value, one.name, None) for one in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {
            key if type(key) is str else repr(key): _convert(item, room - 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_convert(item, room - 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((_convert(item, room - 1) for item in value), key=value_hash)
    try:
        return _convert(msgspec.to_builtins(value), room - 1)
    except TypeError:
        return _unlike_any_other()


def _unlike_any_other() -> str:
    """A `repr` may hide what changed, and that would make a false loop."""
    return f"opaque:{secrets.token_hex(16)}"
