"""The JSON Schema of a topology file, for editors. It is made from the model, so it cannot drift.

It is draft 7 with no references, because Taplo ignores a description that stands beside one. It may
pass what `check` refuses, such as keys that disagree, but never the other way round.
"""

import json
import tomllib
from importlib.resources import files
from inspect import getclosurevars, isfunction
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from lockgroove.core.model.amounts import LARGEST
from lockgroove.core.model.durations import LONGEST, parse_duration
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.topology import Topology, TypeRules
from lockgroove.core.policy.values import as_text
from lockgroove.text.files import read_text
from lockgroove.topology.files import preset_files

FILE_NAME = "topology.schema.json"

_DRAFT = "http://json-schema.org/draft-07/schema#"
# A pattern cannot add up, so it refuses only zero, and more digits than the longest duration has.
_TOO_LONG = "|".join(
    rf"[1-9]\d{{{len(str(LONGEST // parse_duration(f'1{unit}')))},}}(\.\d+)?[ ]?{unit}"
    for unit in ("w", "d", "h", "m", "s", "ms")
)
_DURATION = {
    "type": "string",
    "pattern": r"^\s*(\d+(\.\d+)?[ ]?(ms|[wdhms])[ ]?)+\s*$",
    "not": {"pattern": rf"^[^1-9]*$|(^|[^.\d])0*({_TOO_LONG})([^s]|$)"},
}
_NUMBER = {"type": "number", "minimum": 0, "maximum": float(LARGEST)}
_AMOUNT = {"anyOf": [_NUMBER, {"type": "string", "pattern": r"\d"}]}
_NUMBERS_ONLY = ("minimum", "maximum", "ge", "le")


class _FileSchema(GenerateJsonSchema):
    """Describes a value as it is written in TOML, and not as the model holds it."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        meanings = files(__package__).joinpath("meanings.toml").read_text("utf-8")
        self._meanings = tomllib.loads(meanings)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])  # TOML has no null.

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        return dict(_AMOUNT)

    def function_before_schema(
        self, schema: core_schema.BeforeValidatorFunctionSchema
    ) -> JsonSchemaValue:
        function: object = schema["function"]["function"]
        if function is parse_duration:
            return dict(_DURATION)
        if function is as_text:
            return {"type": ["string", "integer", "boolean"]}
        held = self.generate_inner(schema["schema"])
        # A list is given such a validator so that one item may stand for it.
        return {"anyOf": [held["items"], held]} if held.get("type") == "array" else held

    def function_after_schema(
        self, schema: core_schema.AfterValidatorFunctionSchema
    ) -> JsonSchemaValue:
        held, function = self.generate_inner(schema["schema"]), schema["function"]["function"]
        # `shaped` keeps its regular expression under this name.
        if isfunction(function) and (shape := getclosurevars(function).nonlocals.get("pattern")):
            return held | {"pattern": f"^(?:{shape})$"}
        return held

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        table = {
            "type": "object",
            "propertyNames": self.generate_inner(schema["keys_schema"]),
            "additionalProperties": self.generate_inner(schema["values_schema"]),
        }
        self.update_with_validations(table, schema, self.ValidationsMapping.object)
        return table

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        table = super().model_schema(schema)
        model: type[BaseModel] = schema["cls"]
        table.pop("title", None)
        table.pop("description", None)
        meanings = self._meanings.get(model.__name__, {})
        for name, field in model.model_fields.items():
            key = field.alias or name
            value = table["properties"][key]
            for limit in _NUMBERS_ONLY if value.get("type") == "string" else ():
                value.pop(limit, None)
            if key in meanings:
                value["description"] = meanings[key]
            if not (field.is_required() or field.default_factory or field.default in (None, ())):
                written: TypeAdapter[Any] = TypeAdapter(field.rebuild_annotation())
                value["default"] = written.dump_python(field.default, mode="json")
        if model is TypeRules:
            table["properties"]["preset"]["enum"] = sorted(preset_files())
        return table


def _without_references(part: Any, definitions: dict[str, Any]) -> Any:
    if isinstance(part, list):
        return [_without_references(one, definitions) for one in part]
    if not isinstance(part, dict):
        return part
    named = definitions[part["$ref"].rpartition("/")[2]] if "$ref" in part else {}
    merged = {key: one for key, one in (named | part).items() if key not in ("$ref", "title")}
    return {key: _without_references(one, definitions) for key, one in merged.items()}


def topology_schema() -> dict[str, Any]:
    made = Topology.model_json_schema(schema_generator=_FileSchema)
    definitions = made.pop("$defs")
    return {
        "$schema": _DRAFT,
        "$comment": "Written by `lockgroove check --schema`. Write it again after an upgrade.",
        "title": "Lockgroove topology",
        **_without_references(made, definitions),
    }


def schema_text() -> str:
    return json.dumps(topology_schema(), indent=2) + "\n"


def stale_schema_beside(topology_file: Path) -> Path | None:
    file = topology_file.parent / FILE_NAME
    if not file.exists():
        return None
    try:
        return None if json.loads(read_text(file)) == topology_schema() else file
    except (LockgrooveError, ValueError, RecursionError):
        return file
