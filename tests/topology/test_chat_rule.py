import pytest

from lockgroove.topology import parse_topology
from lockgroove.topology.checks import warnings
from tests.support.memory import topology_text
from tests.support.programs import ROOT

TYPES = """
[types."chat.*"]
preset = "chat"
[types."chat.audit.*"]
[types."chat.poll"]
preset = "chat"
repeats = 5
"""
STALL = 'rule = "stall"'


def warned(text):
    return {key: said for key, said in warnings(parse_topology(text)) if key.endswith(".rule")}


@pytest.mark.parametrize(
    ("settings", "warns"),
    [
        ('emits = ["chat.turn"]', True),
        ('emits = ["*.turn"]', True),
        ('type = "chat.turn"', True),
        ('emits = ["chat.turn"]\nrule = "relay"', True),
        ("", True),
        (STALL, False),
        ('emits = ["order.placed"]', False),
        ('emits = ["chat.audit.*", "chat.audit.read"]', False),
        ('emits = ["chat.poll"]', False),
    ],
)
def test_a_handler_that_can_emit_chat_is_told_to_use_stall(settings, warns):
    found = warned(topology_text(TYPES, a=settings, b=STALL))
    assert list(found) == ["wirings.a.rule"] * warns
    assert all(said.endswith(STALL) for said in found.values())


def test_a_source_is_warned_about_only_if_it_has_a_way_back():
    assert warned(topology_text(TYPES, a=STALL, b=STALL)) == {}
    joined = topology_text(TYPES, start='token_from = "token"', a=STALL, b=STALL)
    assert list(warned(joined)) == ["wirings.start.rule"]


def test_the_shipped_chat_topology_has_no_such_warning():
    assert warned((ROOT / "topology/chat.toml").read_text()) == {}
