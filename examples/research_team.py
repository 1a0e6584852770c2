"""A planner, researchers that work in parallel, and a synthesiser, all under one budget.

The "model" is a stand-in that needs no network. It gets stuck on any topic with "?" in it. Start a
study with `app.source("people").send("study.requested", {"topics": ["bees", "why?"]})`.
"""

import asyncio
import os
import sqlite3
from contextlib import closing
from itertools import count

from examples import TOPOLOGY
from lockgroove import App, BudgetExhausted, Call, Event, Exhaustion, LoopDetected

TOKENS_PER_REQUEST = 500
SECONDS_PER_REQUEST = 0.1
PAGES = 3

app = App(TOPOLOGY)


@app.handler("lead")
def plan(event: Event, call: Call) -> None:
    call.spend(tokens=TOKENS_PER_REQUEST)
    topics = list(dict.fromkeys(event.data["topics"]))
    for topic in topics:
        # Outputs inherit their cause's key, and events with one key are handled one at a time.
        call.emit("study.part", {"topic": topic, "of": len(topics)}, key=f"{event.root}/{topic}")


@app.handler("investigator", concurrency=8, timeout="5m")
async def investigate(event: Event, call: Call) -> None:
    try:
        finding = await search_until_done(event.data["topic"], call)
    except LoopDetected:  # Its owner gets the alarm all the same.
        finding = "nothing found"
    except BudgetExhausted:
        finding = "cut short"
    # One key again, so that one synthesiser gets them all, in turn.
    call.emit("study.finding", event.data | {"finding": finding}, key=event.root)


async def search_until_done(topic: str, call: Call) -> str:
    for turn in count():
        await call.reserve(tokens=TOKENS_PER_REQUEST, top_up=True)
        await asyncio.sleep(SECONDS_PER_REQUEST)
        page = 0 if "?" in topic else turn
        call.step(
            "tool.call", {"q": topic, "page": page}, subject="search", tokens=TOKENS_PER_REQUEST
        )
        call.step("tool.result", f"page {page} on {topic}", subject="search")
        if page + 1 == PAGES:
            break
    return f"{PAGES} pages read"


@app.handler("synthesiser")
def synthesise(event: Event, call: Call) -> None:
    findings = gather(event, call.token)
    if len(findings) == event.data["of"]:
        call.spend(tokens=TOKENS_PER_REQUEST)
        report = {topic: finding for topic, finding, _ in findings}
        call.emit("study.report", report, causes=[token for _, _, token in findings])


def gather(event: Event, token: str) -> list[tuple[str, str, str]]:
    """The findings so far. They must outlast a restart, and a call may be made twice."""
    with closing(sqlite3.connect(os.environ.get("FINDINGS", "findings.db"))) as store, store:
        columns = "root, topic, finding, token, UNIQUE (root, topic)"
        store.execute(f"CREATE TABLE IF NOT EXISTS findings ({columns})")
        row = event.root, event.data["topic"], event.data["finding"], token
        store.execute("INSERT OR IGNORE INTO findings VALUES (?, ?, ?, ?)", row)
        query = "SELECT topic, finding, token FROM findings WHERE root = ? ORDER BY topic"
        return store.execute(query, (event.root,)).fetchall()


@app.on_exhausted("lead")
def tell_the_user(stop: Exhaustion) -> None:
    print(f"Sorry: the study ran out of {stop.reason}, so there is no report.", flush=True)


if __name__ == "__main__":
    app.run()
