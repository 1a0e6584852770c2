"""Released imports keep working, and today's names each have one meaning."""

import ast
import re
import subprocess
import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pytest

from lockgroove._compat.table import MODULES, NAMES
from tests.support.programs import ROOT

# A line for each module of the last release: its path, and the public names that it defined.
RELEASED = [
    line.split() for line in Path(__file__).with_name("released_names.txt").read_text().splitlines()
]
SOURCES = sorted((ROOT / "streams").rglob("*.py"))


def test_every_released_module_and_name_imports():
    missing = [
        f"{module}.{name}"
        for module, *names in RELEASED
        for imported in [import_module(module)]
        for name in names
        if not hasattr(imported, name)
    ]
    assert missing == []


def test_the_table_lists_only_what_was_released():
    released = {f"{module}.{name}" for module, *names in RELEASED for name in ("", *names)}
    listed = {f"lockgroove.{old}" for old in (*NAMES, *(f"{one}." for one in MODULES))}
    assert listed - released == set()


@pytest.mark.parametrize(
    "program",
    [
        "from lockgroove.core.state import Header, State; assert Header().version == 1",
        "from lockgroove.core import wording; assert wording.ring('ab') == 'a -> b -> a'",
        "from lockgroove.runtime.loops import stores; assert stores.MemoryStore().exclusive",
        "import lockgroove.core.recovery.words; assert lockgroove.core.recovery.words.Phase",
        "from lockgroove.core.store import *; assert MemoryStore().get(b'') is None",
        "from lockgroove.text import printable, read_text; assert printable('\\n') == r'\\n'",
        "import pickle; assert pickle.loads(b'clockgroove.core.journal\\nTick\\n.')(1).time == 1",
    ],
)
def test_an_old_import_works_as_the_first_of_a_program(program):
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True)


def test_an_old_name_is_the_new_object_and_a_patch_of_it_takes_hold(monkeypatch):
    from lockgroove.core.judge import expiry
    from lockgroove.core.policy.topology import BudgetLimits

    assert import_module("lockgroove.core.topology").Budget is BudgetLimits
    monkeypatch.setattr("lockgroove.core.expiry.WORK_PER_TICK", 7)
    assert expiry.WORK_PER_TICK == 7
    monkeypatch.undo()
    assert expiry.WORK_PER_TICK == 10_000
    for module in ("lockgroove.core.expiry", "lockgroove.text"):
        assert not hasattr(import_module(module), "never_there")


def test_the_package_itself_imports_no_old_name():
    used = {
        f"{node.module}.{alias.name}".removeprefix("lockgroove.")
        for file in SOURCES
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    assert {one for one in used if one in NAMES or one in MODULES} == set()
    assert {one.rpartition(".")[0] for one in used} & MODULES.keys() == set()


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for file in SOURCES:
        for name in re.findall(r"(?m)^class ([A-Z]\w*)", file.read_text()):
            files[name].append(file.name)
    assert {name: found for name, found in files.items() if len(found) > 1} == {}
