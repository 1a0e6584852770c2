"""The scenarios: small traces with the right verdict for each event (model-labelled)."""

import json

from lockgroove.simulation.trace import parse_trace
from tests.support.programs import ROOT

SCENARIOS = sorted((ROOT / "tests" / "scenarios").iterdir())


def load(scenario):
    text = (scenario / "events.jsonl").read_text()
    return parse_trace(text, scenario.name), [
        json.loads(one)["expect"] for one in text.splitlines()
    ]


def as_expected(verdict):
    """A verdict in the spelling of a scenario's `expect`."""
    if verdict is None:
        return "unreached"
    if verdict.verdict == "delivered":
        return "delivered:coalesced" if verdict.coalesced else "delivered"
    return f"{verdict.verdict}:{verdict.reason}"
