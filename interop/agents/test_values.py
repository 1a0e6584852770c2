"""What tools return, and how large a request is taken to be."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from lockgroove import Guard
from lockgroove.agents.estimates import Estimator, guess_tokens
from lockgroove.agents.prices import ModelName, Price, TokenCount, cost_of
from lockgroove.agents.values import as_json, parse_arguments, value_hash


@dataclass
class Box:
    content: object


def test_values_that_differ_stay_different_and_are_all_steps():
    cycle = []
    cycle += [cycle, cycle]
    thing = object()
    values = [float("nan"), float("inf"), None, b"\xff", b"\xfe", {1: 0}, {(1, 2): 0}, {1, 2}]
    values += [Box(1), Box(b"1"), date(2026, 1, 1), Decimal("1.5"), "\ud800", 10**40]
    values += [cycle, thing, thing]
    guard = Guard(rule="repeat")
    for value in values:
        guard.step("tool.result", {"result": as_json(value)})
    assert guard.spent.steps == len(values)


def test_arguments_are_compared_by_value():
    assert value_hash(parse_arguments('{"a":1,"b":2}')) == value_hash({"b": 2, "a": 1})
    assert parse_arguments('{"a":') == '{"a":'


def test_a_short_conversation_after_a_long_one_is_taken_for_short():
    estimator = Estimator()
    estimator.learn(90_000, TokenCount(90_500, 300))
    assert estimator.estimate(91_000, None) == TokenCount(91_500, 300)
    assert estimator.estimate(100, 50) == TokenCount(600, 50)


def test_an_encoded_image_is_not_sized_as_text():
    assert guess_tokens("data:image/png;base64," + "A" * 900_000, "A" * 900_000) == 2001


@pytest.mark.parametrize("name", ["gpt-4o", "openai/gpt-4o", "litellm/openai/gpt-4o"])
def test_cached_tokens_cost_less(name):
    count = TokenCount(input=1_000_000, cache_read=1_000_000)
    assert cost_of(ModelName(name, "some-gateway"), count, {}) == Decimal("1.25")


@pytest.mark.parametrize("amount", [-1, "much", float("nan")])
def test_a_price_must_be_an_amount(amount):
    with pytest.raises(ValueError, match="finite"):
        Price(input=amount, output=1)
