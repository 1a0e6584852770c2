"""The `rehash` alarm: what it takes for a conversation in circles, and that it never refuses."""

import json
from itertools import cycle, product

import pytest

from benchmarks.rehash import conversations
from lockgroove.core.policy.versions import OLDEST
from lockgroove.engine import conversations as reading
from lockgroove.simulation.deployment import Deployment
from lockgroove.simulation.simulate import simulate
from lockgroove.simulation.trace import parse_trace
from lockgroove.topology import parse_topology
from tests.support.memory import Memory, event, outcome, topology_text
from tests.support.programs import lockgroove, public_data
from tests.support.recordings import exported
from tests.support.thanks import THANKS

PROSE = '[types.t]\nprose = "$"'
STALL = {"a": 'rule = "stall"', "b": 'rule = "stall"'}
WORDS = ["".join(letters) for letters in product("bdgkp", "aiou", "lmnr", "aiou")]


def talk(memory, turns, types=("t",)):
    said = [memory.emit("start", data="Please write a haiku about rain.")]
    for wiring, type, turn in zip(cycle("ab"), cycle(types), turns):
        said.append(memory.send(wiring, event(type, turn, said[-1])))
    return said


def rehashes(memory):
    return [one for one in memory.latest_alarms() if one.kind == "rehash"]


def test_two_agents_that_thank_each_other_raise_one_alarm_and_nothing_is_refused(tmp_path):
    memory = Memory(PROSE, **STALL)
    said = talk(memory, THANKS)
    assert set(map(outcome, said)) == {"delivered"}
    (alarm,) = rehashes(memory)
    assert (alarm.event, alarm.count, alarm.severity) == (said[11].verdict.event, 1, "warning")
    assert "this conversation may be going in circles" in alarm.summary
    assert alarm.command == f"lockgroove cancel {alarm.event} --reason 'going in circles'"
    stored = repr((alarm, memory.watch_store.data, memory.signals))
    assert "hank" not in stored

    folder = exported(memory, tmp_path / "out")
    assert "may be going in circles" in lockgroove("why", alarm.event, "--from", folder).stdout
    early = lockgroove("why", said[9].verdict.event, "--from", folder, "--json").stdout
    assert json.loads(early)["rehash"] is False


def test_each_conversation_has_its_own_alarm_and_another_once_that_has_closed():
    memory = Memory(PROSE, **STALL)
    last = [talk(memory, THANKS[:12])[-1] for _ in range(2)][-1]
    assert len(rehashes(memory)) == 2
    memory.advance(memory.now + 11 * 60_000)
    for turn in THANKS[12:]:
        last = memory.emit("a", last, turn)
    assert len(rehashes(memory)) == 3


@pytest.mark.parametrize(
    "turn",
    [
        lambda n: f"Thanks. I offer {90 - n} dollars.",
        lambda n: f"Thanks, now fix {WORDS[n]}_handler please.",
        lambda n: f"Thanks, try `{WORDS[n]}` instead.",
        lambda n: f"好的{chr(0x4E00 + n)}",
        lambda n: f"Next come {', '.join(WORDS[4 * n : 4 * n + 4])}.",
        lambda n: " ".join([*WORDS[:30], WORDS[30 + n], *WORDS[100:130]]),
        lambda n: json.dumps({"city": WORDS[n]}),
        lambda n: "so very much " * 2000 + WORDS[n],
    ],
    ids=["numbers", "names", "code", "unspaced", "new words", "edits", "arguments", "too long"],
)
def test_progress_raises_none(turn):
    memory = Memory(PROSE, **STALL)
    talk(memory, map(turn, range(24)))
    assert not memory.latest_alarms()


@pytest.mark.parametrize(
    ("turn", "alarms"),
    [
        (lambda n: f"Next is {WORDS[n]}.", 1),
        (lambda n: f"{THANKS[n]} May {' and '.join(WORDS[4 * n : 4 * n + 4])} be yours.", 0),
        (lambda n: f"{THANKS[n]} Turn {n}.", 0),
        (lambda n: [" ".join(WORDS[:30]), *THANKS[: n + 1]], 0),
    ],
    ids=["a small vocabulary", "inventive farewells", "numbered turns", "the whole history"],
)
def test_what_the_docs_say_that_it_gets_wrong(turn, alarms):
    memory = Memory(PROSE, **STALL)
    talk(memory, map(turn, range(len(THANKS))))
    assert len(rehashes(memory)) == alarms


def test_a_stock_sign_off_is_no_edit():
    memory = Memory(PROSE, **STALL)
    sign_off = "Please let me know if there is anything else I can help you with regarding haiku."
    talk(memory, (f"{turn} {sign_off}" for turn in THANKS))
    assert len(rehashes(memory)) == 1


def test_a_path_that_finds_no_text_is_not_silent():
    memory = Memory('[types.t]\nprose = "txet"', **STALL)
    talk(memory, ({"text": turn} for turn in THANKS[:11]))
    (alarm,) = memory.latest_alarms()
    assert (alarm.kind, alarm.reason) == ("ignored", "missing-prose")


def test_new_data_between_the_turns_is_progress_and_repeated_data_is_not():
    for result, alarms in ((lambda n: {"page": n}, 0), (lambda n: {"page": 1}, 1)):
        memory = Memory(PROSE, **STALL)
        turns = [one for n, turn in enumerate(THANKS) for one in (turn, result(n))]
        talk(memory, turns, ("t", "tool.result"))
        assert len(rehashes(memory)) == alarms


def completion(number, text):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}}
    return {"id": f"c-{number}", "created": number, "model": "m-4.1", "choices": [choice]}


@pytest.mark.parametrize(
    ("rules", "shape", "alarms"),
    [
        ('prose = "body.text"', lambda n, text: {"turn": n, "body": {"text": text}}, 1),
        ('preset = "chat"', completion, 1),
        ('preset = "chat"', lambda n, text: text, 1),
        ("", lambda n, text: text, 0),
    ],
)
def test_the_type_says_where_its_prose_is(rules, shape, alarms):
    memory = Memory(f"[types.t]\n{rules}", **STALL)
    talk(memory, (shape(*one) for one in enumerate(THANKS)))
    assert len(rehashes(memory)) == alarms


def test_the_chat_preset_still_applies_at_version_1_and_takes_effect_with_the_upgrade():
    topology = parse_topology(topology_text('[types.t]\npreset = "chat"', **STALL))
    deployment = Deployment(topology, version=OLDEST)
    assert "prose" not in deployment.controls.latest.document
    assert deployment.policy.follows(topology)
    deployment.apply(topology, upgrade=True)
    assert deployment.policy.for_type("t").rules.prose == "$"


def test_each_turn_is_fetched_once_and_a_crowd_of_conversations_is_put_off(monkeypatch):
    memory, fetched, unread = Memory(PROSE, **STALL), [], []
    for _ in range(3):
        talk(memory, THANKS[:11])

    def fetch(places):
        fetched.extend(places)
        return memory.topics.fetch(places)

    monkeypatch.setattr(reading, "_FETCHED_PER_CALL", 20)
    reader = reading.Conversations(memory.controls, fetch, lambda *said: unread.append(said))
    assert [len(reader.check(memory.signals)) for _ in range(2)] == [2, 3]
    assert (len(fetched), len(unread)) == (36, 1)


def test_simulate_lists_the_alarms_of_each_line():
    topology = parse_topology(
        topology_text(f"{PROSE}\n[budget]\ntokens = 100", b="reserve.tokens = 500", loops=1)
    )
    chain = [
        {"id": n + 1, "cause": n, "wiring": "a", "type": "t", "data": turn}
        for n, turn in enumerate(THANKS[:11])
    ]
    lines = [
        {"id": 0, "wiring": "start", "type": "t", "data": "Hello"},
        *chain,
        {"id": "bad report", "cause": 0, "wiring": "a", "type": "u", "spenttokens": "lots"},
        {"id": "no permit", "cause": 0, "wiring": "b", "type": "u"},
        {"id": "loop", "cause": 1, "wiring": "a", "type": "t", "data": "Hello"},
    ]
    results = simulate(parse_trace(json.dumps(lines), "trace"), topology).results
    assert {one.line.id: one.alarms for one in results if one.alarms} == {
        "11": ["rehash"],
        "bad report": ["ignored"],
        "no permit": ["exhaustion"],
        "loop": ["loop", "trip"],
    }


def test_public_conversations():
    folder = public_data("conversations")
    polite, spirals, tau2, casino = (
        list(conversations(folder / f"{name}.jsonl.gz"))
        for name in ("polite", "spirals", "tau2", "casino")
    )
    assert [bool(one.flagged_at) for one in polite] == [True] * 3
    assert [one.flagged_at for one in spirals] == [None] * 7
    successful = [one for one in tau2 + casino if one.success]
    assert sum(bool(one.flagged_at) for one in successful) * 500 <= len(successful) > 500
