"""The kinds of value that a topology's keys take, each with the fix for a wrong one."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from lockgroove.core.fingerprint.jsonpath import parse_path
from lockgroove.core.fingerprint.jsonvalue import compose
from lockgroove.core.fingerprint.patterns import Mask
from lockgroove.core.model.amounts import LARGEST, format_amount, parse_amount
from lockgroove.core.model.durations import format_duration, parse_duration
from lockgroove.core.policy.versions import NEWEST

MAX_TYPE_LENGTH = 256
_MOST_PATHS = 32

T = TypeVar("T")


def shaped(pattern: str, fix: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not valid; {fix}")
        return text

    return AfterValidator(check)


def _compiles(compiler: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        compiler(text)
        return compose(text)

    return AfterValidator(check)


def not_the_root(path: str) -> str:
    if not parse_path(path):
        raise ValueError(
            "ignoring `$` would make every payload equal; list only the fields to ignore"
        )
    return path


def public_key(line: str) -> str:
    """An OpenSSH Ed25519 public key, without its comment."""
    match = re.match(
        r"\s*ssh-ed25519\s+(AAAAC3NzaC1lZDI1NTE5AAAAI[A-P][A-Za-z0-9+/]{42})(\s|$)", line
    )
    if match is None:
        raise ValueError("paste the line of an Ed25519 .pub file, which starts `ssh-ed25519 AAAA`")
    return f"ssh-ed25519 {match[1]}"


def beyond_version_1(number: int) -> int | None:
    if number > NEWEST.number:
        raise ValueError(
            f"this release supports versions up to {NEWEST.number}; install a newer release"
        )
    return number if number > 1 else None


def _amount(value: object) -> Decimal:
    amount = parse_amount(str(value))
    if amount is None or amount >= LARGEST:
        raise ValueError(f"{str(value)!r} is not an amount; write a number such as 25 or 0.002")
    return amount


def as_text(value: object) -> str:
    if not isinstance(value, str | int):
        raise ValueError("write text, a whole number, true or false")
    return str(value).lower() if isinstance(value, bool) else compose(str(value))


def _one_or_several(value: object, *, may_nest: bool = False) -> object:
    """A list of one is the path itself, as every version can hold that."""
    paths = [value] if isinstance(value, str) else value
    if not isinstance(paths, list | tuple):
        raise ValueError('write a path in quotes, or a list of them, such as ["a.b", "c"]')
    if not 1 <= len(paths) <= _MOST_PATHS:
        raise ValueError(f"list 1 to {_MOST_PATHS} paths")
    checked = tuple(
        _one_or_several(one) if may_nest and isinstance(one, list | tuple) else _path(one)
        for one in paths
    )
    return checked[0] if len(checked) == 1 and isinstance(checked[0], str) else checked


def _path(text: object) -> str:
    if not isinstance(text, str):
        raise ValueError("write each path in quotes")
    parse_path(text)
    return compose(text)


def listed(paths: str | tuple[T, ...] | None) -> tuple[str | T, ...]:
    return (paths,) if isinstance(paths, str) else paths or ()


Name = Annotated[
    str,
    shaped(
        r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}",
        "it becomes part of a topic name, so use up to 100 letters, digits, '.', '_' and '-'",
    ),
]
TopicName = Annotated[
    str,
    shaped(
        r"[A-Za-z0-9._-]{1,249}", "a topic name may contain only letters, digits, '.', '_' and '-'"
    ),
]
Owner = Annotated[
    str,
    shaped(
        r"[^\x00-\x20\x7f][^\x00-\x1f\x7f]{0,199}",
        "name the team or person who should get the alarms",
    ),
]
TypeName = Annotated[
    str,
    shaped(
        rf"[^\x00-\x1f\x7f]{{1,{MAX_TYPE_LENGTH}}}",
        f"a type must be one line of 1 to {MAX_TYPE_LENGTH} characters",
    ),
]
Variable = Annotated[
    str, shaped(r"[A-Za-z_]\w*", "give the name of an environment variable, not its value")
]
Url = Annotated[str, shaped(r"https?://[^\s/]\S*", "write an http:// or https:// address")]
PublicUrl = Annotated[
    str,
    shaped(
        r"https?://[^\s/@]+(/[^\s@#?]*)?",
        "write an http:// or https:// address, with no password and no query",
    ),
]
HeaderName = Annotated[
    str, shaped(r"[A-Za-z0-9_-]{1,100}", "write a header's name"), AfterValidator(str.lower)
]
ContentType = Annotated[
    str,
    shaped(
        r"[\w.+-]{1,100}/[\w.+-]{1,100}( *;[ -~]{1,100})?",
        "write a media type, such as application/x-protobuf",
    ),
]
FormerNames = Annotated[
    tuple[Name, ...], BeforeValidator(lambda names: (names,) if isinstance(names, str) else names)
]
JsonPath = Annotated[str, _compiles(parse_path)]
JsonPaths = Annotated[str | tuple[str, ...], BeforeValidator(_one_or_several)]
AttributePaths = Annotated[
    str | tuple[str | tuple[str, ...], ...],
    BeforeValidator(partial(_one_or_several, may_nest=True)),
]
"""The first that is present counts. An inner list stands for its values, joined with `/`."""
Pattern = Annotated[str, _compiles(Mask)]
Duration = Annotated[int, BeforeValidator(parse_duration), PlainSerializer(format_duration)]
Amount = Annotated[Decimal, BeforeValidator(_amount), PlainSerializer(format_amount)]
Count = Annotated[int, Field(strict=True, ge=0, le=10**9)]
Positive = Annotated[int, Field(strict=True, ge=1, le=10**9)]
Size = Annotated[int, Field(strict=True, ge=1, le=10**15)]
Flag = Annotated[bool, Field(strict=True)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
