"""What is particular to the OpenAI Agents SDK."""

import asyncio
import gc
import threading
import weakref

import agents
import pytest

from interop.agents.programs import OpenAIAgent
from interop.agents.scripts import STUCK, delegating, for_turns, forever, look
from lockgroove import BudgetExhausted, Guard, LoopDetected
from lockgroove.agents.openai_agents import GuardHooks
from lockgroove.agents.prices import UnknownPriceError


def test_an_agent_used_as_a_tool_without_hooks_is_charged_afterwards(stub):
    model = stub.model(delegating(["a", "b"], for_turns(1, lambda turn: [look("same")])))
    agent = OpenAIAgent(Guard(), model.url)
    agent.inner_hooks = lambda: None
    assert agent.go() == "done"
    assert agent.guard.spent.tokens == model.tokens == 6000


def test_a_loop_is_found_through_chat_completions_and_a_handoff(stub):
    model = stub.model(lambda _, turn: [look("same") if turn else ("transfer_to_agent", {})])
    program = OpenAIAgent(Guard(), model.url)
    chat = agents.OpenAIChatCompletionsModel("gpt-4o", program.client())
    triage = agents.Agent("triage", model=chat, handoffs=[program.build().clone(model=chat)])
    with pytest.raises(LoopDetected):
        asyncio.run(agents.Runner.run(triage, "go", hooks=program.hooks()))
    assert program.guard.spent.tokens == model.tokens == 4000


def test_a_response_that_the_sdk_refuses_is_charged(stub):
    model, guard = stub.model(forever(("no_such_tool", {}))), Guard()
    with pytest.raises(agents.ModelBehaviorError):
        OpenAIAgent(guard, model.url).go()
    assert guard.spent.tokens == model.tokens == 1000


def test_the_model_of_a_run_config_is_the_one_that_is_priced(stub):
    program = OpenAIAgent(Guard(cost=1), stub.model(STUCK).url)
    config = agents.RunConfig(model=agents.OpenAIResponsesModel("in-house", program.client()))
    hooks = GuardHooks(program.guard, run_config=config)
    with pytest.raises(UnknownPriceError, match="in-house"):
        asyncio.run(agents.Runner.run(program.build(), "go", hooks=hooks, run_config=config))


def test_objects_that_print_alike_are_judged_as_the_model_sees_them(stub):
    class Page:
        def __str__(self):
            return "a page"

    with pytest.raises(LoopDetected):
        OpenAIAgent(Guard(), stub.model(STUCK).url, result=lambda lap: Page()).go()


def test_nothing_of_a_stopped_run_is_kept(stub):
    guard = Guard()
    with pytest.raises(LoopDetected):
        OpenAIAgent(guard, stub.model(delegating(["task"], STUCK)).url).go()
    kept = weakref.ref(guard)
    del guard
    gc.collect()
    assert kept() is None


def test_requests_that_are_given_up_do_not_go_on_for_free(stub):
    arrived, may_answer, guard = threading.Event(), threading.Event(), Guard(tokens=12_000)
    model = stub.model(lambda *_: (arrived.set(), may_answer.wait(30), "done")[-1])

    async def give_up():
        arrived.clear()
        run = asyncio.ensure_future(OpenAIAgent(guard, model.url, max_tokens=5000).run_async())
        await asyncio.to_thread(arrived.wait, 30)
        run.cancel()
        await asyncio.wait([run])

    for _ in range(2):
        asyncio.run(give_up())
    may_answer.set()
    gc.collect()
    with pytest.raises(BudgetExhausted):
        OpenAIAgent(guard, model.url, max_tokens=5000).go()
    assert 10_000 < guard.spent.tokens < 11_000


def test_a_loop_is_followed_through_approvals(stub):
    program = OpenAIAgent(Guard(), stub.model(STUCK).url)
    agent = program.build().clone(tools=[agents.function_tool(program.look, needs_approval=True)])

    async def approve_all():
        state = "go"
        for _ in range(8):
            result = await agents.Runner.run(agent, state, hooks=program.hooks())
            state = result.to_state()
            state.approve(result.interruptions[0])

    with pytest.raises(LoopDetected):
        asyncio.run(approve_all())
    assert len(program.looks) == 3
