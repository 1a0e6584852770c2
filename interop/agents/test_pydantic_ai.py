"""pydantic-ai's ways of carrying on after an error, and its own test model."""

import asyncio
from contextlib import suppress
from decimal import Decimal

import pytest
from pydantic_ai import Agent, BinaryContent, ModelRetry
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.fallback import FallbackModel

from interop.agents.programs import PydanticAgent
from interop.agents.scripts import STUCK, delegating, look
from lockgroove import Guard, LoopDetected
from lockgroove.agents.prices import UnknownPriceError
from lockgroove.agents.pydantic_ai import GuardCapability


def chat(model, name="gpt-4o"):
    return PydanticAgent(None, model.url, name).model()


def run(guard, model, *others):
    agent = Agent(model, tools=[PydanticAgent(guard, "").look], capabilities=others)
    return asyncio.run(agent.run("go", capabilities=[GuardCapability(guard)]))


@pytest.mark.parametrize("is_capability", [True, False])
def test_a_fallback_does_not_go_round_a_loop(stub, is_capability):
    model, spare, guard = stub.model(STUCK), stub.model(STUCK), Guard()
    if is_capability:
        arguments = chat(model), ModelFallback(chat(spare), fallback_on=(Exception,))
    else:
        arguments = (FallbackModel(chat(model), chat(spare), fallback_on=(Exception,)),)
    with pytest.raises(LoopDetected):
        run(guard, *arguments)
    assert (guard.spent.tokens, spare.requests) == (3000, 0)


@pytest.mark.parametrize("is_capability", [True, False])
def test_an_answer_that_a_fallback_turns_down_is_charged_at_its_own_price(stub, is_capability):
    def is_poor(response: ModelResponse) -> bool:
        return response.text == "poor"

    first = chat(stub.model(lambda *_: "poor"), "gpt-4o-mini")
    second, guard = chat(stub.model(lambda *_: "good")), Guard(cost=1)
    if is_capability:
        result = run(guard, first, ModelFallback(second, fallback_on=is_poor))
    else:
        result = run(guard, FallbackModel(first, second, fallback_on=is_poor))
    assert (result.output, guard.spent.tokens) == ("good", 2000)
    assert guard.spent.cost == Decimal("0.000195") + Decimal("0.00325")


def test_every_model_of_a_fallback_needs_a_price(stub):
    model = stub.model(STUCK)
    with pytest.raises(UnknownPriceError, match="in-house"):
        run(Guard(cost=1), FallbackModel(chat(model), chat(model, "in-house")))
    assert model.requests == 0


def test_a_tool_that_keeps_asking_for_a_retry_is_a_loop(stub):
    def fail(lap):
        raise ModelRetry("try again")

    agent = PydanticAgent(Guard(), stub.model(STUCK).url, result=fail)
    with pytest.raises(LoopDetected):
        agent.go()
    assert len(agent.looks) == 3


def test_images_that_differ_are_no_loop_and_are_not_sized_as_text(stub):
    def screenshot(lap):
        return BinaryContent(bytes([lap]) * 100_000, media_type="image/png")

    model = stub.model(lambda *_: "done" if model.requests == 5 else [look("same")])
    assert PydanticAgent(Guard(tokens=10_000), model.url, result=screenshot).go() == "done"


def test_one_capability_serves_many_runs_of_its_agent():
    guard, looks = Guard(), []
    agent = Agent("test", capabilities=[GuardCapability(guard)])
    agent.tool_plain(name="look")(lambda: looks.append(1))
    used = sum(asyncio.run(agent.run("go")).usage.total_tokens for _ in range(5))
    assert (len(looks), guard.spent.tokens) == (5, used)


def test_a_tool_cannot_swallow_the_stop_of_an_agent_with_a_capability_of_its_own(stub):
    program = PydanticAgent(Guard(), stub.model(delegating(["task"], STUCK)).url)

    async def delegate(input: str):  # noqa: A002
        with suppress(Exception):
            await program.build(program.look).run(
                input, capabilities=[GuardCapability(program.guard)]
            )
        return "it failed"

    with pytest.raises(LoopDetected):
        program.build(delegate).run_sync("go", capabilities=[GuardCapability(program.guard)])
