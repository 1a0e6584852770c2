"""Twenty researchers share one budget. Each reserves before it starts, so the budget is a cap.

The reservation is in topology.toml. The "model" is a stand-in that needs no network.
"""

import asyncio

from examples import TOPOLOGY
from lockgroove import App, Call, Event, Exhaustion

TOKENS_PER_ANSWER = 3500

app = App(TOPOLOGY)


@app.handler("dispatcher")
def split(event: Event, call: Call) -> None:
    for topic in event.data["topics"]:
        call.emit("topic.assigned", {"topic": topic}, key=topic)  # Its own key, to run in parallel.


@app.handler("researcher", concurrency=8, timeout="1m")
async def research(event: Event, call: Call) -> None:
    await asyncio.sleep(0.1)
    call.spend(tokens=TOKENS_PER_ANSWER)
    call.emit("topic.researched", event.data)


@app.on_exhausted("researcher")
def tell_the_user(stop: Exhaustion) -> None:
    asked = stop.root_event.subject if stop.root_event else "a question"
    print(f"Sorry: {asked} ran out of {stop.reason}, so the answer is partial.", flush=True)


if __name__ == "__main__":
    app.run()
