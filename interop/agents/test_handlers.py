"""Each framework inside a handler, on a real broker. All the cases run together, once."""

from decimal import Decimal
from typing import NamedTuple

import pytest

from interop.agents.programs import FRAMEWORKS
from interop.agents.scripts import PROGRESS, STUCK, delegating
from lockgroove.kafka.messages import verdict_of
from tests.support.memory import event
from tests.support.programs import eventually
from tests.support.site import Site

TOPOLOGY = """
name = "agents"
partitions = 1

[kill_switch]
loops = 100

[budget]
tokens = 60000

[wirings.questions]
kind = "source"
owner = "research"

[wirings.paid-questions]
kind = "source"
owner = "research"
budget = { cost = "0.01" }

[wirings.async-agent]
kind = "handler"
owner = "research"
consumes = ["ask.run_async", "ask.stream"]

[wirings.plain-agent]
kind = "handler"
owner = "research"
consumes = ["ask.run"]
"""


class Case(NamedTuple):
    script: object
    mode: str = "run_async"
    usage: tuple = (900, 100)
    source: str = "questions"
    name: str = "gpt-4o"


CASES = {
    "loop": Case(STUCK),
    "plain loop": Case(STUCK, "run"),
    "streamed loop": Case(STUCK, "stream"),
    "nested loop": Case(delegating(["task"], STUCK)),
    "progress": Case(PROGRESS),
    "tokens": Case(PROGRESS, usage=(24_000, 1000)),
    "plain tokens": Case(PROGRESS, "run", usage=(24_000, 1000)),
    "cost": Case(PROGRESS, source="paid-questions"),
    "no price": Case(PROGRESS, source="paid-questions", name="in-house"),
}
ENDS = ("answered", "lockgroove.failure", "lockgroove.loop")


class Ending(NamedTuple):
    model: object
    last: object
    loops: int

    @property
    def tokens(self):
        return Decimal(self.last.verdict.spent.total_tokens)


@pytest.fixture(scope="module")
def endings(bootstrap, stub, tmp_path_factory):
    with Site(bootstrap, tmp_path_factory.mktemp("agents"), TOPOLOGY) as site:
        worker, handlers = site.worker(), site.python("-m", "interop.agents.handlers")
        worker.ready()
        handlers.ready()
        models = {}
        for framework in FRAMEWORKS:
            for name, case in CASES.items():
                subject = f"{framework}/{name}"
                models[subject] = model = stub.model(case.script, usage=case.usage)
                data = {"framework": framework, "url": model.url, "mode": case.mode}
                data["options"] = {"name": case.name}
                site.send_all(case.source, [event(f"ask.{case.mode}", data, subject=subject)])

        def ended():
            found = {one.verdict.root: one for one in site.verdicts() if one.record.type in ENDS}
            return len(found) == len(models) and found

        last = eventually(ended, "every call to end", patience=200)
        roots = {one.record.subject: one.verdict.root for one in site.verdicts() if _is_ask(one)}
        loops = [verdict_of(one).verdict.root for one in site.read("suppressed-loop")]
        yield {
            subject: Ending(model, last[roots[subject]], loops.count(roots[subject]))
            for subject, model in models.items()
        }


def _is_ask(judged):
    return judged.record.type.startswith("ask.")


@pytest.fixture(params=FRAMEWORKS)
def ending(request, endings):
    return lambda name: endings[f"{request.param}/{name}"]


@pytest.mark.parametrize(
    ("name", "requests"), [("loop", 3), ("plain loop", 3), ("streamed loop", 3), ("nested loop", 4)]
)
def test_a_repeated_tool_call_is_one_suppressed_loop_and_is_not_retried(ending, name, requests):
    end = ending(name)
    assert (end.loops, end.model.requests) == (1, requests)
    assert end.tokens == end.model.tokens


def test_fifty_steps_of_progress_finish(ending):
    end = ending("progress")
    assert (end.last.record.type, end.loops) == ("answered", 0), end.last.record.value
    assert end.tokens == end.model.tokens == 51_000


@pytest.mark.parametrize("name", ["tokens", "plain tokens"])
def test_the_lineages_tokens_hold(ending, name):
    end = ending(name)
    assert end.last.verdict.reason == "tokens"
    assert end.tokens == end.model.tokens == 50_000


def test_the_lineages_cost_holds(ending):
    end = ending("cost")
    assert (end.last.verdict.reason, end.model.requests) == ("cost", 3)
    assert end.last.verdict.spent.total_cost == "0.00975"


def test_a_model_with_no_price_is_not_called_under_a_cost_budget(ending):
    end = ending("no price")
    assert (end.last.verdict.reason, end.model.requests) == ("handler-failed", 0)
    assert b"UnknownPriceError" in end.last.record.value
