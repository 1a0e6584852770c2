"""Runs the agent that each event asks for, and answers with what it said."""

from interop.agents.programs import FRAMEWORKS
from lockgroove import App

app = App()


def _program(event, call):
    return FRAMEWORKS[event.data["framework"]](call, event.data["url"], **event.data["options"])


@app.handler("async-agent", concurrency=8, backoff="10ms")
async def run_async(event, call):
    call.emit("answered", await getattr(_program(event, call), event.data["mode"])())


@app.handler("plain-agent", concurrency=8, backoff="10ms")
def run(event, call):
    call.emit("answered", _program(event, call).run())


if __name__ == "__main__":
    app.run()
