"""A writer and a reviewer take turns on a draft, and pay for each turn in tokens.

The "model" is a stand-in that needs no network: put a real call in `complete`. With a word limit
that cannot be met the two never agree, and only the lineage's token budget stops them.
"""

from examples import TOPOLOGY
from lockgroove import App, Call, Event

PROMPT_TOKENS = 700

app = App(TOPOLOGY)


async def complete(text: str, call: Call) -> str:
    call.spend(tokens=PROMPT_TOKENS + 2 * len(text.split()))
    return text


@app.handler("writer")
async def write(event: Event, call: Call) -> None:
    words = event.data["text"].split()
    shorter = await complete(" ".join(words[: max(len(words) * 4 // 5, 1)]), call)
    call.emit("draft.written", event.data | {"text": shorter, "draft": event.data["draft"] + 1})


@app.handler("reviewer")
async def review(event: Event, call: Call) -> None:
    text = await complete(event.data["text"], call)
    fits = len(text.split()) <= event.data["word_limit"]
    call.emit("draft.approved" if fits else "draft.criticised", event.data)


if __name__ == "__main__":
    app.run()
