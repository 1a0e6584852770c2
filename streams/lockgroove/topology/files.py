"""Reads a topology file. Every error names the file, the key and the fix."""

import json
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from importlib.resources import files
from importlib.resources.abc import Traversable
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.topology import Topology
from lockgroove.text.display import suggestion
from lockgroove.text.files import read_text
from lockgroove.topology.checks import Problem, errors
from lockgroove.topology.descriptors import copy_descriptors

_WHEN_MISSING = {
    "name": 'add the prefix of its topics at the top, such as name = "acme"',
    "owner": 'add the team or person who should get the alarms, such as owner = "billing-team"',
    "kind": 'add kind = "source" if it starts lineages, or kind = "handler" if it reacts to events',
    "as": 'add the format, such as as = "json"',
    "wirings": "add a [wirings.NAME] table for each thing that emits events",
}
_WHEN_MISTYPED = {
    "int_type": "write a whole number, such as 4",
    "bool_type": "write true or false",
    "string_type": "write text in quotes",
    "tuple_type": 'write a list, such as ["a", "b"]',
    "model_type": "write a table, such as { key = value }",
    "dict_type": "write a table with a name, in single brackets",
    "too_short": _WHEN_MISSING["wirings"],
}


def find_topology(given: str | PathLike[str] | Topology | None) -> Topology:
    """The one given, else that of LOCKGROOVE_TOPOLOGY, else topology.toml."""
    given = given or os.environ.get("LOCKGROOVE_TOPOLOGY") or "topology.toml"
    return given if isinstance(given, Topology) else load_topology(given)


def load_topology(path: str | PathLike[str]) -> Topology:
    return parse_topology(read_text(Path(path)), str(path))


def parse_topology(text: str, name: str = "topology") -> Topology:
    """`name` is the file's path. The files that the topology names are looked for beside it."""
    return _validate(_read_toml(text, name), name)


def parse_rules(text: str, name: str = "topology") -> Topology:
    """For a `Guard`, which has no deployment, so the file needs no `name` and no wirings."""
    stand_ins = {"name": "guard", "wirings": {"guard": {"kind": "source", "owner": "nobody"}}}
    return _validate(stand_ins | _read_toml(text, name), name)


def _read_toml(text: str, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text, parse_float=Decimal)
    except (ValueError, RecursionError) as error:
        raise LockgrooveError(f"{name}: invalid TOML: {error}{_toml_hint(text, error)}") from None


def _validate(document: dict[str, Any], name: str) -> Topology:
    problems = _expand_presets(document) + copy_descriptors(document, Path(name).parent)
    try:
        topology = Topology.model_validate(document)
    except ValidationError as error:
        problems += map(_explain, error.errors())
    else:
        problems += errors(topology)
    if problems:
        raise LockgrooveError("\n".join(f"{name}: {key}: {said}" for key, said in problems))
    return topology


def _toml_hint(text: str, error: Exception) -> str:
    at = re.search(r"at line (\d+), column (\d+)", str(error))
    found = text.split("\n")[int(at[1]) - 1][int(at[2]) - 1 :][:1] if at else ""
    if not found.isascii() and (found.isspace() or unicodedata.category(found) == "Cf"):
        name = unicodedata.name(found, "space").lower()
        return f"; that is a {name} (U+{ord(found):04X}); delete it, or type an ordinary space"
    if "\\" in str(error):
        return "; put a pattern in single quotes, so that backslashes are not treated as escapes"
    if re.search("[\u2018\u2019\u201c\u201d]", text):
        return "; if that line has curly quotes, make them straight"
    return "; text needs quotes, and so does a table's name with `*` or `.` in it"


def preset_files() -> dict[str, Traversable]:
    folder = files(__package__).joinpath("presets")
    return {file.name.removesuffix(".toml"): file for file in folder.iterdir()}


def _expand_presets(document: dict[str, Any]) -> list[Problem]:
    presets = preset_files()
    problems = []
    types = document.get("types")
    for name, rules in types.items() if isinstance(types, dict) else ():
        preset = rules.get("preset") if isinstance(rules, dict) else None
        if not isinstance(preset, str):
            continue
        if preset not in presets:
            fix = suggestion(preset, sorted(presets))
            problems.append(Problem(_key(("types", name, "preset")), f"no such preset; {fix}"))
            continue
        for key, values in tomllib.loads(presets[preset].read_text("utf-8")).items():
            if not isinstance(values, list):
                rules.setdefault(key, values)
            elif isinstance(own := rules.get(key, []), list):
                rules[key] = own + [value for value in values if value not in own]
    return problems


def _explain(error: ErrorDetails) -> Problem:
    location = [part for part in error["loc"] if part != "[key]"]
    last, kind = str(location[-1]), error["type"]
    if kind == "extra_forbidden":
        said = f"unknown key; {suggestion(last, _keys_at(location[:-1]))}"
        if location[0] != last and last in Topology.model_fields:
            said = "unknown key here; move it above the first [table]"
        elif len(location) == 3 and isinstance(error["input"], dict) and location[0] != "budget":
            said += f' If the name has a dot, quote it: [{location[0]}."{location[1]}.{last}"]'
    elif kind == "tuple_type" and isinstance(error["input"], dict):
        said = "write a list of tables, such as [{ key = value }]"
    elif kind == "missing":
        said = f"missing; {_WHEN_MISSING.get(last, 'add it')}"
    elif kind == "value_error":
        said = str(error["ctx"]["error"])
    else:
        said = _WHEN_MISTYPED.get(kind) or error["msg"].replace("Input should", "it must")
        if kind in ("int_type", "bool_type") and isinstance(error["input"], str):
            said = said.removesuffix(", such as 4") + ", without quotes"
        elif kind == "int_type" and isinstance(error["input"], Decimal):
            said = "write a whole number, with no decimal point or exponent"
    return Problem(_key(location), said)


def _key(location: Sequence[str | int]) -> str:
    def part(name: str | int) -> str:
        if isinstance(name, int):
            return f"[{name}]"
        return f".{name}" if re.fullmatch(r"[\w-]+", name) else f".{json.dumps(name)}"

    return "".join(map(part, location)).removeprefix(".")


def _keys_at(location: Sequence[str | int]) -> list[str]:
    table: type[BaseModel] = Topology
    steps = iter(location)
    for step in steps:
        if isinstance(step, int):
            continue
        annotation = table.model_fields[step].annotation
        if getattr(annotation, "__origin__", None) is dict:
            next(steps)  # the name that the user chose
        table = next(_tables_in(annotation))
    return [field.alias or name for name, field in table.model_fields.items()]


def _tables_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _tables_in(inner)
