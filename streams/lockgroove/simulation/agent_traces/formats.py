"""Reads a trace in another program's format, and gives its events wirings."""

from collections.abc import Callable
from typing import NamedTuple

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.topology import KillSwitch, Topology, Wiring
from lockgroove.simulation.agent_traces.chat import looks_like_chat, read_chat
from lockgroove.simulation.agent_traces.conversation import Transcript
from lockgroove.simulation.agent_traces.documents import read_documents
from lockgroove.simulation.agent_traces.otlp import read_otlp
from lockgroove.simulation.agent_traces.spans import looks_like_otlp
from lockgroove.simulation.trace import TraceLine
from lockgroove.text.display import suggestion
from lockgroove.text.jsonlines import LineError

_READERS: dict[str, Callable[[str, str, Transcript], None]] = {"chat": read_chat, "otlp": read_otlp}


class AgentTrace(NamedTuple):
    lines: list[TraceLine]
    topology: Topology
    warnings: list[str]


def read_agent_trace(
    text: str,
    name: str,
    form: str,
    topology: Topology | None = None,
    *,
    root_wiring: str | None = None,
    wiring: str | None = None,
) -> AgentTrace:
    topology = topology or _plain_topology()
    root_wiring, wiring = _choose_wirings(topology, root_wiring, wiring)
    transcript = Transcript(Policy(topology))
    try:
        _READERS[form](text, name, transcript)
    except RecursionError:
        raise LockgrooveError(f"{name}: the JSON nests far past the limit of 128 levels") from None
    warnings = []
    if unrecorded := sum(not event.content.is_recorded for event in transcript.events):
        advice = "; turn on content capture in the instrumentation" if form == "otlp" else ""
        warnings.append(
            f"content was not recorded for {unrecorded:,} of {len(transcript.events):,} events "
            f"in {name}, so they could not be compared and no loop through them can be found"
            + advice
        )
    if form == "otlp" and not transcript.events:
        warnings.append("only spans with `gen_ai.*` attributes make events")
    if topology.wirings[wiring].rule != "stall":
        warnings.append(
            f"wiring `{wiring}` has the rule `{topology.wirings[wiring].rule}`, which cuts a "
            'conversation that says anything twice; set `rule = "stall"` on it'
        )
    return AgentTrace(transcript.lines(root_wiring, wiring), topology, warnings)


def likely_format(text: str) -> str | None:
    """The format that a file's first value suggests, for a hint."""
    try:
        _, first = next(read_documents(text, ""), (0, None))
    except LineError:
        return None
    return "otlp" if looks_like_otlp(first) else "chat" if looks_like_chat(first) else None


def _plain_topology() -> Topology:
    return Topology(
        name="trace",
        # One conversation's loop must not stop the others in the file.
        kill_switch=KillSwitch(loops=0),
        wirings={
            "task": Wiring(kind="source", owner="unknown", rule="stall"),
            "agent": Wiring(kind="handler", owner="unknown", rule="stall"),
        },
    )


def _choose_wirings(topology: Topology, root: str | None, rest: str | None) -> tuple[str, str]:
    """The wiring of each conversation's first event, and that of its others."""
    wirings = topology.wirings
    for given in (root, rest):
        if given is not None and given not in wirings:
            said = f"the topology has no wiring {given!r}"
            raise LockgrooveError(f"{said}; {suggestion(given, wirings)}")
    sources = [name for name, one in wirings.items() if one.kind == "source"]
    handlers = [name for name in wirings if name not in sources]
    starters = sources or [name for name in handlers if wirings[name].may_start_lineages]
    if root is None and len(starters) != 1 and rest and wirings[rest].may_start_lineages:
        root = rest
    root = root or _the_only(starters, "start a conversation", "--root-wiring")
    if not wirings[root].may_start_lineages:
        raise LockgrooveError(f"`{root}` cannot start a lineage; give --root-wiring a source")
    return root, rest or _the_only(handlers or [root], "be the agent", "--wiring")


def _the_only(names: list[str], role: str, option: str) -> str:
    if not names:
        raise LockgrooveError(f"no wiring of the topology can {role}; add a source")
    if len(names) > 1:
        said = f"several wirings could {role}: {', '.join(names)}"
        raise LockgrooveError(f"{said}; choose one with {option}")
    return names[0]
