"""A planner that fans out, and researchers that spend."""

from lockgroove import App
from lockgroove.simulation.deployment import Deployment
from lockgroove.topology import parse_topology
from tests.support.memory import START, event, topology_text

RESERVE = "reserve = { tokens = 4000 }"


def research_topology(extra="[budget]\ntokens = 10000", b="", a="", **settings):
    a, b = f'consumes = ["question"]\n{a}', f'consumes = ["task", "page"]\n{b}'
    return topology_text(f"{extra}\n[types.page]\nmust_deliver = true", a=a, b=b, **settings)


def spends_4000(event, call):
    call.spend(tokens=4000)
    call.emit("finding", event.data)


def research(*extra, researcher=spends_4000, options=None, **settings):
    """A question's `tasks` says how wide the fan-out is."""
    app = App(parse_topology(research_topology(*extra, **settings)))

    @app.handler("a")
    def plan(event, call):
        for number in range(event.data["tasks"]):
            call.emit("task", number, key=str(number))

    app.handler("b", **options or {})(researcher)
    return app


def reasons(events):
    return [(one.type, one.reason) for one in events]


def overspent_in_silence(version):
    """After an event that cost 6,300 of 20,000 tokens, a call spends 14,700 and emits nothing."""
    deployment = Deployment(
        parse_topology(topology_text("[budget]\ntokens = 20000")), START, version
    )
    root = deployment.send("start", event("question", 1))
    task = deployment.send("a", event("task", 2, root, spenttokens=6300))
    deployment.send("b", event("lockgroove.call", None, task, spenttokens=14700))
    return deployment
