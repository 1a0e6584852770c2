"""The shapes that a graph can have, and LangChain's ways of carrying on after an error."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import HumanMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent
from langgraph.types import Send

from interop.agents.programs import LangChainAgent
from interop.agents.scripts import STUCK, for_turns, look
from lockgroove import BudgetExhausted, Guard, LoopDetected
from lockgroove.agents.langgraph import guard_callbacks

GO = {"messages": ["go"]}
TWICE = for_turns(2, lambda turn: [look("same")])


def parts(model):
    guard = Guard(tokens=100_000)
    program = LangChainAgent(guard, model.url)
    tools = [StructuredTool.from_function(program.look)]
    return guard, program.model(), tools, {"callbacks": guard_callbacks(guard)}


def one_node(node):
    return StateGraph(MessagesState).add_node("node", node).add_edge(START, "node").compile()


@pytest.mark.filterwarnings("ignore:create_react_agent")
@pytest.mark.parametrize(
    "build",
    [
        create_react_agent,
        lambda chat, tools: create_react_agent(chat.with_fallbacks([chat]), tools),
        lambda chat, tools: create_agent(
            chat, tools, middleware=[ModelRetryMiddleware(initial_delay=0, on_failure="continue")]
        ),
    ],
    ids=["create_react_agent", "fallbacks", "retries that end in an answer"],
)
@pytest.mark.parametrize("call_id", [None, "call_0"])
def test_a_loop_reaches_the_caller(stub, build, call_id):
    model = stub.model(STUCK, call_id=call_id)
    guard, chat, tools, config = parts(model)
    with pytest.raises(LoopDetected):
        build(chat, tools).invoke(GO, config)
    assert guard.spent.tokens == model.tokens == 3000


@pytest.mark.parametrize("call_id", [None, "call_0"])
def test_parallel_branches_that_do_the_same_are_no_loop(stub, call_id):
    model = stub.model(TWICE, call_id=call_id)
    guard, chat, tools, config = parts(model)
    graph = StateGraph(MessagesState).add_node("agent", create_agent(chat, tools))
    graph.add_conditional_edges(START, lambda _: [Send("agent", {"messages": ["go"]})] * 5)
    asyncio.run(graph.compile().ainvoke(GO, config))
    assert guard.spent.tokens == model.tokens == 15_000


def test_one_question_asked_again_in_a_thread_is_no_loop(stub):
    model = stub.model(lambda *_: "done" if model.requests % 2 else [look("same")])
    _, chat, tools, config = parts(model)
    agent = create_agent(chat, tools, checkpointer=InMemorySaver())
    for _ in range(5):
        agent.invoke({"messages": ["go"]}, config | {"configurable": {"thread_id": "1"}})
    assert model.requests == 10


@pytest.mark.parametrize("is_new", [True, False])
def test_a_user_message_between_laps_is_progress_only_if_it_is_new(stub, is_new):
    model = stub.model(STUCK)
    _, chat, tools, config = parts(model)
    graph = StateGraph(MessagesState).add_sequence(
        [
            ("think", lambda state: {"messages": chat.invoke(state["messages"])}),
            ("tools", ToolNode(tools)),
            ("user", lambda _: {"messages": HumanMessage(f"item {model.requests * is_new}")}),
        ]
    )
    graph.add_edge(START, "think")
    graph.add_conditional_edges("user", lambda _: END if model.requests == 6 else "think")
    if is_new:
        assert graph.compile().invoke(GO, config)["messages"][-1].text == "item 6"
    else:
        with pytest.raises(LoopDetected):
            graph.compile().invoke(GO, config)


def test_a_plain_model_call_in_an_async_node_is_checked(stub):
    model = stub.model(lambda *_: "done", usage=(39_000, 1000))
    guard, chat, _, config = parts(model)

    async def node(state, config):
        for _ in range(3):
            chat.invoke("go", config)

    with pytest.raises(BudgetExhausted):
        asyncio.run(one_node(node).ainvoke(GO, config))
    assert guard.spent.tokens == model.tokens == 80_000


def test_a_stream_that_is_left_early_is_charged(stub):
    guard, chat, _, config = parts(stub.model(lambda *_: "word " * 300))
    stream = chat.stream("go", config)
    next(stream)
    stream.close()
    assert 500 <= guard.spent.tokens < 550


def test_an_answer_from_the_cache_is_free(stub):
    model = stub.model(lambda *_: "done")
    guard, chat, _, config = parts(model)
    chat.cache = InMemoryCache()
    one_node(lambda _: {"messages": [chat.invoke("go"), chat.invoke("go")]}).invoke(GO, config)
    assert guard.spent.tokens == model.tokens == 1000


def test_a_model_that_completes_text_is_charged():
    guard, llm = Guard(), FakeListLLM(responses=["word " * 300])
    graph = one_node(lambda _: {"messages": llm.invoke("word " * 300)})
    graph.invoke(GO, {"callbacks": guard_callbacks(guard)})
    assert 1000 < guard.spent.tokens < 1100
