"""One agent, as each framework's users would write it. It has a tool, and an agent as a tool."""

import asyncio
import gc
import ssl
from dataclasses import dataclass, field

import agents
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from lockgroove.agents.langgraph import guard_callbacks
from lockgroove.agents.openai_agents import GuardHooks
from lockgroove.agents.pydantic_ai import GuardCapability

# Loading the certificates for each client would take longer than the tests do.
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

gc.freeze()  # Or each full collection walks through all of the frameworks.


@dataclass
class Program:
    """`run`, `run_async` and `stream` each return the agent's answer."""

    guard: object
    url: str
    name: str = "gpt-4o"
    max_tokens: int | None = None
    prices: dict | None = None
    result: object = lambda lap: "ok"
    looks: list = field(default_factory=list)

    def look(self, query: str, page: int):
        """Look something up."""
        self.looks.append(query)
        return self.result(len(self.looks))

    def go(self, mode="run_async"):
        answer = getattr(self, mode)()
        return answer if mode == "run" else asyncio.run(answer)

    def client(self):
        http = openai.DefaultAsyncHttpxClient(verify=_NO_CERTIFICATES)
        return openai.AsyncOpenAI(base_url=self.url, api_key="-", max_retries=0, http_client=http)


class LangChainAgent(Program):
    def model(self):
        return ChatOpenAI(
            model=self.name,
            base_url=self.url,
            api_key="-",
            max_retries=0,
            max_tokens=self.max_tokens,
            stream_usage=True,
            http_client=openai.DefaultHttpxClient(verify=_NO_CERTIFICATES),
            http_async_client=openai.DefaultAsyncHttpxClient(verify=_NO_CERTIFICATES),
        )

    def build(self, tools):
        return create_agent(self.model(), tools)

    def graph(self):
        look = StructuredTool.from_function(self.look)

        def delegate(input: str):  # noqa: A002
            """Hand a task to another agent."""
            return self.build([look]).invoke({"messages": [input]})["messages"][-1].content

        return self.build([look, StructuredTool.from_function(delegate)])

    def arguments(self):
        callbacks = guard_callbacks(self.guard, prices=self.prices)
        return {"messages": ["go"]}, {"callbacks": callbacks, "recursion_limit": 200}

    def run(self):
        return self.graph().invoke(*self.arguments())["messages"][-1].content

    async def run_async(self):
        return (await self.graph().ainvoke(*self.arguments()))["messages"][-1].content

    async def stream(self):
        chunks = self.graph().astream(*self.arguments(), stream_mode="messages")
        return [chunk.content async for chunk, _ in chunks if chunk.content][-1]


class HandBuiltGraph(LangChainAgent):
    """Its tool node hands every error to the model."""

    def build(self, tools):
        model = self.model().bind_tools(tools)
        graph = StateGraph(MessagesState)
        graph.add_node("think", lambda state: {"messages": model.invoke(state["messages"])})
        graph.add_node("tools", ToolNode(tools, handle_tool_errors=True))
        graph.add_edge(START, "think").add_edge("tools", "think")
        return graph.add_conditional_edges("think", tools_condition).compile()


class PydanticAgent(Program):
    def model(self):
        return OpenAIChatModel(self.name, provider=OpenAIProvider(openai_client=self.client()))

    def build(self, *tools):
        settings = {"max_tokens": self.max_tokens} if self.max_tokens else None
        return pydantic_ai.Agent(self.model(), tools=tools, model_settings=settings, retries=20)

    def start(self, method):
        options = {
            "capabilities": [GuardCapability(self.guard, prices=self.prices)],
            "usage_limits": pydantic_ai.UsageLimits(request_limit=100),
        }

        async def delegate(input: str):  # noqa: A002
            return (await self.build(self.look).run(input, **options)).output

        return getattr(self.build(self.look, delegate), method)("go", **options)

    def run(self):
        return self.start("run_sync").output

    async def run_async(self):
        return (await self.start("run")).output

    async def stream(self):
        async with self.start("run_stream") as result:
            return await result.get_output()


class OpenAIAgent(Program):
    def build(self, *tools):
        return agents.Agent(
            "agent",
            model=agents.OpenAIResponsesModel(self.name, self.client()),
            model_settings=agents.ModelSettings(max_tokens=self.max_tokens),
            tools=[agents.function_tool(self.look), *tools],
        )

    def hooks(self):
        return GuardHooks(self.guard, prices=self.prices)

    def inner_hooks(self):
        return self.hooks()

    def start(self, method):
        delegate = self.build().as_tool("delegate", "Hand over a task", hooks=self.inner_hooks())
        return method(self.build(delegate), "go", hooks=self.hooks(), max_turns=100)

    def run(self):
        return self.start(agents.Runner.run_sync).final_output

    async def run_async(self):
        return (await self.start(agents.Runner.run)).final_output

    async def stream(self):
        result = self.start(agents.Runner.run_streamed)
        async for _ in result.stream_events():
            pass
        return result.final_output


FRAMEWORKS = {"langgraph": LangChainAgent, "pydantic-ai": PydanticAgent, "openai": OpenAIAgent}
