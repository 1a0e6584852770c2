"""The JSON Schema agrees with the file's own reader."""

import re
import tomllib

import pytest
from jsonschema import Draft7Validator

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.topology import parse_topology
from lockgroove.topology.schema import FILE_NAME, schema_text, topology_schema
from tests.support.programs import ROOT

SCHEMA = topology_schema()
VALIDATOR = Draft7Validator(SCHEMA)
WIRING = 'name = "a"\n{top}\n[wirings.w]\nkind = "source"\nowner = "o"\n{own}'


def complaints(document):
    return [f"{error.json_path}: {error.message}" for error in VALIDATOR.iter_errors(document)]


def keys(schema, path=""):
    for name, value in schema.get("properties", {}).items():
        yield f"{path}{name}", value
        yield from keys(value, f"{path}{name}.")
    for inner in (schema.get("items"), schema.get("additionalProperties")):
        yield from keys(inner, path) if inner else ()


def test_it_is_valid_draft_7_and_each_key_has_a_description_and_a_valid_default():
    Draft7Validator.check_schema(SCHEMA)
    found = dict(keys(SCHEMA))
    assert found["wirings.echoes.within"]["default"] == "1m"
    undescribed = [key for key, value in found.items() if "description" not in value]
    assert undescribed == [], "add them to topology/meanings.toml"
    for value in (one for one in found.values() if "default" in one):
        Draft7Validator(value).validate(value["default"])


def test_the_copy_beside_the_ready_topologies_is_current():
    fix = f"run: lockgroove check --schema > topology/{FILE_NAME}"
    assert (ROOT / "topology" / FILE_NAME).read_text() == schema_text(), fix


def test_every_topology_in_the_repository_passes():
    folders = ("topology", "examples", "tests", "benchmarks", "chaos", "deploy", "streams")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.toml")]
    documents = {file: tomllib.loads(file.read_text()) for file in files}
    topologies = {file: one for file, one in documents.items() if "wirings" in one}
    assert len(topologies) > 40
    found = {file: complaints({"name": "a"} | one) for file, one in topologies.items()}
    assert {file: said for file, said in found.items() if said} == {}


def test_every_topology_in_the_docs_passes_but_for_the_keys_that_an_excerpt_leaves_out():
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    blocks = map(tomllib.loads, re.findall(r"(?s)```toml\n(.*?)```", pages))
    excerpts = [one for one in blocks if one.keys() & SCHEMA["properties"].keys()]
    assert len(excerpts) > 15
    assert [said for one in excerpts for said in complaints(one) if "required" not in said] == []


@pytest.mark.parametrize(
    ("top", "own"),
    [
        ('retention = " 1h 30m"', 'join_wait = "1.5s"'),
        ('budget = { cost = "0.25", tokens = 1e6 }', "charge = { cost = 0.002 }"),
        ("", 'topic = "t"\nwhen = { path = "a", equals = true }'),
        ("", "account = 7"),
        ('retention = "36500d"', 'join_wait = "0m 0.000900s"'),
        ('retention = "3153600000000ms"', 'join_wait = "000000000000001s"'),
        ("", 'decode = [{ path = "$", as = "json" }, { path = "a", as = ["base64", "json"] }]'),
        ("", 'subject_from = ["a", ["b", "c"]]\nsplit = "items[*]"'),
        ('types."é.*".preset = "github"', 'recovery = { then = ["*"] }'),
        ('owners."*" = { webhook_env = "A", format = "slack", min_severity = "critical" }', ""),
    ],
)
def test_each_spelling_that_check_accepts_passes(top, own):
    text = WIRING.format(top=top, own=own)
    assert parse_topology(text).name == "a"
    assert complaints(tomllib.loads(text)) == []


@pytest.mark.parametrize(
    ("top", "own"),
    [
        ("partitons = 4", ""),
        ('partitions = "4"', ""),
        ("partitions = 0", ""),
        ("retention = 7", ""),
        ('retention = "0s"', ""),
        ('retention = "1h 99999999999w"', ""),
        ("budget.cost = inf", ""),
        ('retention = "7 days"', ""),
        ("budget.cost = -1", ""),
        ('budget.cost = "lots"', ""),
        ("budget.rate = { events = 5 }", ""),
        ('types.t.preset = "gitlab"', ""),
        ('types.t.ignore = "a"', ""),
        ('types.t.masks = [{ path = "a", patern = "b" }]', ""),
        ('owners.o = { webhook = "example.org", format = "slack" }', ""),
        ('wirings."a b" = { kind = "source", owner = "o" }', ""),
        ('wirings.x = { kind = "source" }', ""),
        ("", 'emit = ["t"]'),
        ("", 'emits = "t"'),
        ("", 'rule = "stal"'),
        ("", 'kill_switch = "false"'),
        ("", 'decode = [{ path = "$", as = "yaml" }]'),
        ("", 'decode = [{ path = "$", formats = "json" }]'),
        ("", "account = 1.5"),
    ],
)
def test_a_misspelt_key_or_a_wrong_value_fails_both(top, own):
    text = WIRING.format(top=top, own=own)
    assert len(complaints(tomllib.loads(text))) > 0
    with pytest.raises(LockgrooveError):
        parse_topology(text)


@pytest.mark.parametrize(
    ("value", "ending"),
    [('"4"', "without quotes"), ("4.0", "no decimal point or exponent"), ("true", "such as 4")],
)
def test_only_a_number_in_quotes_is_told_to_lose_them(value, ending):
    with pytest.raises(LockgrooveError, match=f"write a whole number.*{ending}$"):
        parse_topology(WIRING.format(top=f"partitions = {value}", own=""))
