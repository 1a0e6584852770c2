"""What every adapter must do, under a bare `Guard`."""

import asyncio
import json
import subprocess
import sys
import threading
from decimal import Decimal

import pytest

from interop.agents.programs import FRAMEWORKS, HandBuiltGraph
from interop.agents.scripts import PROGRESS, STUCK, delegating, for_turns, forever, look
from lockgroove import BudgetExhausted, Guard, LoopDetected
from lockgroove.agents.prices import Price, UnknownPriceError

in_every_mode = pytest.mark.parametrize("mode", ["run", "run_async", "stream"])


@pytest.fixture(params=[*FRAMEWORKS.values(), HandBuiltGraph])
def program(request):
    return request.param


@in_every_mode
def test_a_repeated_tool_call_is_not_run_a_fourth_time(stub, program, mode):
    model, guard = stub.model(STUCK), Guard()
    agent = program(guard, model.url)
    with pytest.raises(LoopDetected):
        agent.go(mode)
    assert (len(agent.looks), model.requests) == (3, 3)
    assert guard.spent.tokens == model.tokens == 3000


@pytest.mark.parametrize("program", FRAMEWORKS.values())
def test_fifty_steps_of_progress_finish(stub, program):
    model, guard = stub.model(PROGRESS), Guard(tokens=60_000)
    agent = program(guard, model.url)
    assert agent.go() == "done"
    assert len(agent.looks) == 50
    assert guard.spent.tokens == model.tokens == 51_000


@in_every_mode
def test_a_request_that_would_pass_the_budget_is_not_made(stub, program, mode):
    model, guard = stub.model(PROGRESS, usage=(3500, 500)), Guard(tokens=10_000)
    with pytest.raises(BudgetExhausted):
        program(guard, model.url).go(mode)
    assert guard.spent.tokens == model.tokens == 8000


def test_a_later_run_knows_what_requests_take(stub, program):
    model, guard = stub.model(lambda *_: "done", usage=(5500, 500)), Guard(tokens=10_000)
    assert program(guard, model.url).go("stream") == "done"
    with pytest.raises(BudgetExhausted):
        program(guard, model.url).go()
    assert guard.spent.tokens == model.tokens == 6000


def test_the_most_that_a_model_may_write_must_fit(stub, program):
    model = stub.model(PROGRESS)
    with pytest.raises(BudgetExhausted):
        program(Guard(tokens=2000), model.url, max_tokens=2000).go()
    assert model.requests == 0


@pytest.mark.parametrize(
    "script",
    [
        for_turns(2, lambda turn: [look("same")] * 6),
        for_turns(2, lambda turn: [look("pages", page) for page in range(6)]),
        for_turns(5, lambda turn: [look("same"), look("pages", turn)]),
    ],
    ids=["one call many times", "many calls with one result", "one of two calls moves on"],
)
def test_parallel_calls_are_no_loop(stub, program, script):
    assert program(Guard(), stub.model(script).url).go() == "done"


def test_parallel_calls_that_come_back_in_any_order_are_a_loop(stub, program):
    calls = [look("a"), look("b"), look("c")]
    model = stub.model(lambda _, turn: calls[turn % 3 :] + calls[: turn % 3])
    agent = program(Guard(), model.url)
    with pytest.raises(LoopDetected):
        agent.go()
    assert len(agent.looks) == 9


@pytest.mark.parametrize(
    "result",
    [
        lambda lap: f"{lap} of 5",
        lambda lap: {"lap": lap, "score": float("nan")},
        lambda lap: bytes([lap]),
    ],
    ids=["text", "nan", "bytes"],
)
def test_one_call_with_changing_results_is_no_loop(stub, program, result):
    model = stub.model(for_turns(5, lambda turn: [look("same")]))
    assert program(Guard(), model.url, result=result).go() == "done"


def test_a_result_that_is_not_json_can_repeat_too(stub, program):
    result = {"score": float("nan"), "raw": b"\x01"}
    with pytest.raises(LoopDetected):
        program(Guard(), stub.model(STUCK).url, result=lambda lap: result).go()


def test_a_call_that_fails_the_same_way_is_a_loop(stub, program):
    model = stub.model(forever(("look", {"query": "it has no page"})))
    with pytest.raises(LoopDetected):
        program(Guard(), model.url).go()
    assert model.requests == 3


def test_each_run_is_judged_apart(stub, program):
    model, guard = stub.model(for_turns(2, lambda turn: [look("same")])), Guard()
    assert [program(guard, model.url).go() for _ in range(2)] == ["done", "done"]


def test_agents_used_as_tools_are_judged_apart_and_charged_once(stub, program):
    script = delegating(["a", "b", "c"], for_turns(2, lambda turn: [look("same")]))
    model, guard = stub.model(script), Guard()
    assert program(guard, model.url).go() == "done"
    assert guard.spent.tokens == model.tokens == 11_000


@pytest.mark.parametrize("mode", ["run_async", "stream"])
def test_a_loop_in_an_agent_used_as_a_tool_ends_the_whole_run(stub, program, mode):
    model, guard = stub.model(delegating(["task"], STUCK)), Guard()
    with pytest.raises(LoopDetected):
        program(guard, model.url).go(mode)
    assert guard.spent.tokens == model.tokens == 4000


def test_requests_in_flight_must_fit_together(stub, program):
    arrived, may_answer = threading.Event(), threading.Event()
    model = stub.model(lambda *_: (arrived.set(), may_answer.wait(30), "done")[-1])
    guard = Guard(tokens=10_000)

    async def race():
        runs = (program(guard, model.url, max_tokens=6000).run_async() for _ in range(2))
        first = asyncio.ensure_future(next(runs))
        await asyncio.to_thread(arrived.wait, 30)
        try:
            with pytest.raises(BudgetExhausted):
                await next(runs)
        finally:
            may_answer.set()
        return await first

    assert asyncio.run(race()) == "done"
    assert model.requests == 1


@pytest.mark.parametrize("framework", ["langgraph", "pydantic-ai"])
def test_a_request_that_is_cancelled_is_charged_its_estimate(stub, framework):
    arrived, may_answer, guard = threading.Event(), threading.Event(), Guard()
    model = stub.model(lambda *_: (arrived.set(), may_answer.wait(30), "done")[-1])

    async def cancel():
        agent = FRAMEWORKS[framework](guard, model.url, max_tokens=5000)
        run = asyncio.ensure_future(agent.run_async())
        await asyncio.to_thread(arrived.wait, 30)
        run.cancel()
        await asyncio.wait([run])
        may_answer.set()

    asyncio.run(cancel())
    assert 5000 < guard.spent.tokens < 5500


def test_what_was_spent_before_an_error_is_charged_and_no_more(stub, program):
    model, guard = stub.model(lambda _, turn: 400 if turn == 2 else [look("pages", turn)]), Guard()
    with pytest.raises(Exception, match="400"):
        program(guard, model.url).go()
    assert guard.spent.tokens == model.tokens == 2000


@pytest.mark.parametrize("mode", ["run_async", "stream"])
def test_a_model_that_reports_no_usage_is_not_free(stub, program, mode):
    model, guard = stub.model(PROGRESS, usage=None), Guard(tokens=1000)
    with pytest.raises(BudgetExhausted):
        program(guard, model.url).go(mode)
    assert 500 < guard.spent.tokens < 1100


def test_a_cost_budget_holds_at_the_listed_price(stub, program):
    model, guard = stub.model(PROGRESS), Guard(cost="0.01")
    with pytest.raises(BudgetExhausted) as refusal:
        program(guard, model.url).go()
    assert (refusal.value.reason, model.requests) == ("cost", 3)
    assert guard.spent.cost == 3 * Decimal("0.00325")


def test_an_unknown_price_is_an_error_only_under_a_cost_limit(stub, program):
    model = stub.model(lambda *_: "done")
    with pytest.raises(UnknownPriceError, match="in-house"):
        program(Guard(cost=1), model.url, name="in-house").go()
    assert model.requests == 0
    assert program(Guard(), model.url, name="in-house").go() == "done"


@pytest.mark.parametrize("name", ["team/in-house", "gpt-4o"])
def test_a_price_can_be_given(stub, program, name):
    model, guard = stub.model(lambda *_: "done"), Guard(cost=1)
    program(guard, model.url, name=name, prices={name: Price(input=1, output="2.5")}).go()
    assert guard.spent.cost == Decimal("0.00115")


IMPORTS = """
import sys
sys.modules.update(langchain_core=None, pydantic_ai=None, agents=None)
for name in ("langgraph", "pydantic_ai", "openai_agents"):
    try:
        __import__(f"lockgroove.agents.{name}")
    except ImportError as error:
        print(str(error).split()[-1])
print(*{"confluent_kafka", "faust", "rocksdict"} & set(sys.modules))
"""


def test_a_missing_framework_names_its_extra_and_kafka_is_not_loaded():
    printed = subprocess.check_output([sys.executable, "-c", IMPORTS], text=True)
    extras = ["langgraph", "pydantic-ai", "openai-agents"]
    assert printed.split() == [f"'lockgroove[{extra}]'" for extra in extras]


@pytest.mark.parametrize("spell", [dict, json.dumps])
def test_an_ignored_field_of_a_result_does_not_hide_a_loop(stub, program, spell, tmp_path):
    (topology := tmp_path / "types.toml").write_text(
        '[types."tool.result"]\nignore = ["result.at"]'
    )
    agent = program(Guard(topology=topology), stub.model(STUCK).url)
    agent.result = lambda lap: spell({"found": None, "at": lap})
    with pytest.raises(LoopDetected):
        agent.go()
    assert len(agent.looks) == 3
