"""Steps and conversations with a real worker and real handlers."""

import shlex

from tests.support.memory import event, outcome, topology_text
from tests.support.programs import eventually
from tests.support.thanks import THANKS

AGENTS = f"""
import asyncio, itertools
THANKS = {THANKS!r}

@app.handler("a", concurrency=4)
async def agent(event, call):
    for number in itertools.count():
        await asyncio.sleep(0)
        call.step("tool.call", event.data == "spiral" and number, subject="search", tokens=7)

@app.handler("b")
def polite(event, call):
    if event.depth < len(THANKS):
        call.emit("said", THANKS[event.depth])
"""


def test_a_loop_in_a_call_a_spiral_in_a_call_and_a_polite_loop(deploy):
    site = deploy(
        topology_text(
            '[budget]\ntokens = 7000\n[types.said]\nprose = "$"',
            a='consumes = ["task"]',
            b='consumes = ["said"]',
        )
    )
    worker = site.worker().ready()
    site.handlers(AGENTS)
    site.send_all("start", [event("task", "loop"), event("task", "spiral"), event("said", "Done.")])
    ends = {outcome(one): one.verdict for one in site.verdicts(5 + len(THANKS)) if not one.token}
    assert {name: one.spent.total_tokens for name, one in ends.items()} == {
        "suppressed-loop:loop": "28",
        "budget-exhausted:tokens": "7007",
    }
    said = site.cli("why", ends["suppressed-loop:loop"].event).stdout
    assert "kept repeating these steps:\n  tool.call search" in said

    (alarm,) = eventually(lambda: site.alarms("rehash"))
    assert [one.owner for one in site.alarms("loop")] == ["team-a"]
    assert (
        'total{kind="rehash",owner="team-b",severity="warning",wiring="b"} 1.0'
        in worker.get("/metrics").text
    )
    site.cli(*shlex.split(alarm.command)[1:])
    last = max(site.verdicts(), key=lambda one: one.verdict.depth)
    assert outcome(site.emit("b", last, "More.", "said")) == "budget-exhausted:cancelled"
    site.cli("replay")
