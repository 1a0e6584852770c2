import json
import random
import re
from itertools import count, pairwise

import pytest
from typer.testing import CliRunner

from lockgroove.cli import app
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.simulation.agent_traces.formats import read_agent_trace
from lockgroove.simulation.simulate import simulate
from lockgroove.topology import parse_topology

IDS = map("{:016x}".format, count(0xA0))
USER = {"role": "user", "content": "find it"}
LAP = [
    ("tool.call", "look", {"q": "x"}),
    ("tool.result", "look", {"arguments": {"q": "x"}, "result": "ok"}),
]


def read(form, *documents, topology=None, **wirings):
    text = "\n".join(one if isinstance(one, str) else json.dumps(one) for one in documents)
    return read_agent_trace(text, "f", form, topology and parse_topology(topology), **wirings)


def events(trace):
    return [(one.type, one.subject, json.loads(one.data)) for one in trace.lines]


def refused(trace):
    results = simulate(trace.lines, trace.topology).results
    return [(one.ruling, one.depth) for one in results if one.verdict and one.verdict.reason]


def tokens(trace):
    return sum(int(one.spent_tokens or 0) for one in trace.lines)


def topology(more="", **wirings):
    tables = (
        f'[wirings.{name}]\nkind = "{kind}"\nowner = "o"\nrule = "stall"\n'
        for name, kind in (wirings or {"start": "source", "bot": "handler"}).items()
    )
    return f'name = "t"\n{"".join(tables)}{more}'


# Messages


def openai(*calls, text=None):
    ids = [next(IDS) for _ in calls]
    asked = [
        {"id": id, "type": "function", "function": {"name": "look", "arguments": json.dumps(q)}}
        for id, (q, _) in zip(ids, calls, strict=True)
    ]
    answers = [
        {"role": "tool", "tool_call_id": id, "content": result}
        for id, (_, result) in zip(ids, calls, strict=True)
    ]
    return [{"role": "assistant", "content": text, "tool_calls": asked}, *reversed(answers)]


def anthropic(*calls, text=None):
    asked = [{"type": "thinking", "thinking": next(IDS), "signature": "s"}]
    asked += [{"type": "text", "text": text}] if text else []
    answers = []
    for q, result in calls:
        asked.append({"type": "tool_use", "id": (id := next(IDS)), "name": "look", "input": q})
        content = [{"type": "text", "text": result}]
        answers.append({"type": "tool_result", "tool_use_id": id, "content": content})
    return [{"role": "assistant", "content": asked}, {"role": "user", "content": answers}]


def responses(*calls, text=None):
    asked, answers = [{"type": "reasoning", "id": next(IDS), "summary": []}], []
    if text:
        asked.append({"role": "assistant", "content": [{"type": "output_text", "text": text}]})
    for q, result in calls:
        call = {"call_id": next(IDS), "id": next(IDS)}
        asked.append(call | {"type": "function_call", "name": "look", "arguments": json.dumps(q)})
        answers.append(call | {"type": "function_call_output", "output": result})
    return asked + answers


SAME = ({"q": "x"}, "ok")
dialects = pytest.mark.parametrize("turn", [openai, anthropic, responses])


@dialects
def test_a_conversation_is_one_chain_with_no_call_ids(turn):
    trace = read("chat", [USER, *turn(SAME, ({"q": "y"}, '{"n": 1}'), text="Looking")])
    assert events(trace) == [
        ("chat.message", "user", "find it"),
        ("chat.message", "assistant", "Looking"),
        *LAP,
        ("tool.call", "look", {"q": "y"}),
        ("tool.result", "look", {"arguments": {"q": "y"}, "result": {"n": 1}}),
    ]
    assert [one.cause for one in trace.lines] == [None, *(one.id for one in trace.lines[:-1])]
    assert trace.warnings == []


@dialects
@pytest.mark.parametrize(("remark", "depth"), [("", 6), ("Try {}", 7)])
def test_a_repeated_call_is_cut_whatever_the_model_remarks(turn, remark, depth):
    laps = [one for n in range(4) for one in turn(SAME, text=remark.format(n))]
    assert refused(read("chat", [USER, *laps])) == [("suppressed-loop", depth)]


@dialects
def test_the_calls_of_one_turn_are_never_a_loop(turn):
    calls = [({"q": n}, "ok") for n in range(5)] + [SAME] * 5
    calls += [({"roll": 1}, str(n % 2)) for n in range(8)]
    trace = read("chat", [USER, *turn(*calls)])
    assert (len(trace.lines), refused(trace)) == (37, [])


def test_calls_that_only_the_topology_makes_equal_are_not_a_loop_in_one_turn():
    types = '[types."tool.*"]\nignore = ["$..nonce"]'
    calls = [({"nonce": n}, "ok") for n in range(5)]
    assert refused(read("chat", [USER, *openai(*calls)], topology=topology(types))) == []


@pytest.mark.parametrize(
    ("asks", "is_loop"),
    [
        (lambda n: {"content": [{"type": "image_url", "image_url": {"url": f"u{n}"}}]}, False),
        (lambda n: {"content": [{"type": "image_url", "image_url": {"url": "u"}}]}, True),
        (lambda n: {"content": "yes", "name": f"voter{n}"}, False),
        (lambda n: {"content": "[REDACTED]"}, False),
        (lambda n: {"content": None}, False),
    ],
)
def test_only_messages_known_to_be_equal_are_a_loop(asks, is_loop):
    answer = {"role": "assistant", "content": "fine"}
    messages = [one for n in range(5) for one in ({"role": "user"} | asks(n), answer)]
    assert bool(refused(read("chat", messages))) == is_loop


def test_numbers_keep_every_digit():
    call = '{"type": "function_call", "name": "f", "arguments": "[0.10000000000000000001]"}'
    assert read("chat", call).lines[0].data == b"[0.10000000000000000001]"


@pytest.mark.parametrize(
    ("documents", "ids"),
    [
        ([USER, USER], ["1/1", "1/2"]),
        ([[USER], [USER]], ["1/1", "2/1"]),
        ([[{"messages": [USER]}, {"input": "hello"}]], ["1/1", "2/1"]),
        ([{"system": [{"type": "text", "text": "Be kind"}], "messages": [USER]}], ["1/0", "1/1"]),
        ([[]], []),
    ],
)
def test_the_shapes_of_a_chat_file(documents, ids):
    assert [one.id for one in read("chat", *documents).lines] == ids


def test_one_conversations_loop_does_not_stop_the_others():
    assert [ruling for ruling, _ in refused(read("chat", *[[USER] * 4] * 12, [USER] * 2))] == [
        "suppressed-loop"
    ] * 12


def test_usage_in_messages_is_counted_once():
    said = {"role": "assistant", "content": "hi"}
    cached = said | {"usage": {"input_tokens": 1, "output_tokens": 2, "cache_read_input_tokens": 4}}
    response = {"choices": [{"message": said}], "usage": {"prompt_tokens": 8, "total_tokens": 10}}
    total = {"usage": {"total_tokens": 17}}
    assert tokens(read("chat", {"messages": [USER, cached, response]} | total)) == 17
    assert tokens(read("chat", {"messages": [USER, said]} | total)) == 17


# Spans


def typed(value):
    if isinstance(value, int):
        return {"intValue": str(value)}
    return {"stringValue": value if isinstance(value, str) else json.dumps(value)}


def pairs(attributes):
    return [{"key": key, "value": typed(value)} for key, value in attributes.items()]


def span(start, end, attributes=None, *children, **more):
    """It and the spans inside it. Times are in seconds."""
    own = {
        "traceId": "ab" * 16,
        "spanId": next(IDS),
        "startTimeUnixNano": str((1_800_000_000 + start) * 10**9),
        "endTimeUnixNano": (1_800_000_000 + end) * 10**9,
        "attributes": pairs({f"gen_ai.{key}": one for key, one in (attributes or {}).items()}),
    }
    inner = [{"parentSpanId": own["spanId"].upper()} | one for child in children for one in child]
    return [own | more, *inner]


def export(*trees):
    spans = [one for tree in trees for one in tree]
    random.Random(0).shuffle(spans)
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


AGENT = {"operation.name": "invoke_agent"}
MODEL = {"operation.name": "chat", "usage.input_tokens": 7, "usage.output_tokens": 3}
BARE_TOOL = {"operation.name": "execute_tool", "tool.name": "look"}
TOOL = BARE_TOOL | {"tool.call.arguments": {"q": "x"}, "tool.call.result": "ok"}


def said(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def exchange(question, answer):
    return MODEL | {
        "input.messages": [said("user", question)],
        "output.messages": [said("assistant", answer)],
    }


def agent(laps, start=0, *, tool=TOOL):
    history, steps = [said("user", "find it")], []
    for at in range(start, start + 2 * laps, 2):
        call = {"type": "tool_call", "id": (id := next(IDS)), "name": "look"}
        asked = {"role": "assistant", "parts": [call | {"arguments": {"q": "x"}}]}
        steps.append(
            span(at, at + 1, MODEL | {"input.messages": history, "output.messages": [asked]})
        )
        if tool:
            steps.append(span(at + 1, at + 2, None, span(at + 1, at + 2, tool)))
        answer = {"type": "tool_call_response", "id": id, "response": "ok"}
        history = [*history, asked, {"role": "tool", "parts": [answer]}]
    return span(start, start + 2 * laps, AGENT | {"usage.input_tokens": 10 * laps}, *steps)


@pytest.mark.parametrize("tool", [TOOL, BARE_TOOL, None])
def test_sibling_spans_are_chained_by_time(tool):
    trace = read("otlp", export(agent(4, tool=tool)))
    assert events(trace)[:7] == [("chat.message", "user", "find it"), *LAP * 3]
    assert (refused(trace), tokens(trace)) == ([("suppressed-loop", 6)], 40)


def test_traces_are_apart_and_spans_may_be_split_resent_or_orphaned():
    spans = agent(2)[1:]
    other = [one | {"traceId": "cd" * 16} for one in agent(2, 100)]
    trace = read("otlp", export(spans[3:]), export(other), export(spans[:4]))
    assert events(trace) == [("chat.message", "user", "find it"), *LAP * 2] * 2
    assert sum(one.cause is None for one in trace.lines) == 2


@pytest.mark.parametrize(
    "children",
    [
        [agent(2, n) for n in range(5)],
        [span(n, n + 2, TOOL) for n in range(6)],
        [span(0, 0, TOOL) for _ in range(6)],
        [span(0, 9, None, span(n, n + 1, TOOL)) for n in range(6)],
        [span(n, n + 2, exchange("same", "same")) for n in range(6)],
        [span(n, n + 1, exchange(f"is {n} a number?", "yes")) for n in range(6)],
        [span(0, 1, MODEL), *(span(n, n + 1, TOOL) for n in range(1, 7))],
        [span(n, n + 1, MODEL | {"output.messages": [said("assistant", "y")]}) for n in range(6)],
        [span(0, 9, TOOL, agent(2)) for _ in range(5)],
        [
            span(2 * n, 2 * n + length, exchange("status?", answer))
            for n in range(6)
            for length, answer in [(1, f"step {n}"), (2, "alive")]
        ],
    ],
    ids=[
        "parallel agents",
        "overlapping tools",
        "tools at one instant",
        "tools in overlapping workers",
        "overlapping requests",
        "one answer to many questions",
        "one turn's tools in a row",
        "one answer to unrecorded questions",
        "agents in tools",
        "progress in the shorter branch",
    ],
)
def test_spans_that_are_no_loop(children):
    trace = read("otlp", export(span(0, 99, None, *children)))
    assert (refused(trace), sum(one.cause is None for one in trace.lines)) == ([], 1)
    assert len(trace.lines) >= len(children)


@pytest.mark.parametrize(
    ("children", "depth"),
    [
        ([span(n, n + 1, TOOL) for n in range(4)], 5),
        ([span(n, n + 1, TOOL if n % 2 else MODEL) for n in range(8)], 6),
        ([span(0, 9, TOOL, agent(4))], 7),
    ],
    ids=["tools alone", "only the tools have content", "in a nested agent"],
)
def test_spans_that_are_a_loop(children, depth):
    trace = read("otlp", export(span(0, 99, None, *children)))
    assert refused(trace) == [("suppressed-loop", depth)]


@pytest.mark.parametrize(
    "model",
    [
        MODEL,
        MODEL | {"output.messages": [{"role": "assistant", "parts": [{"type": "text"}]}]},
        MODEL | {"output.messages": '[{"role": "assistant", "par'},
    ],
)
def test_spans_without_content_are_no_loop_and_it_says_so(model):
    steps = [span(n, n + 1, BARE_TOOL if n % 2 else model) for n in range(12)]
    trace = read("otlp", export(span(0, 99, AGENT, *steps)))
    assert (refused(trace), tokens(trace)) == ([], 60)
    assert re.match(r"content was not recorded for (\d+) of \1 events", trace.warnings[0])


def test_a_failed_request_and_its_retries_are_one():
    failed = {"operation.name": "chat", "input.messages": [said("user", "q")]}
    tries = [span(n, n + 1, failed, status={"code": 2}) for n in range(5)]
    assert len(read("otlp", export(*tries, span(5, 6, exchange("q", "a")))).lines) == 2


@pytest.mark.parametrize("inner", [MODEL, exchange("q", "a")])
def test_a_request_that_two_libraries_record_counts_once(inner):
    embedding = span(4, 5, {"operation.name": "embeddings", "usage.input_tokens": 5})
    trace = read("otlp", export(span(0, 3, exchange("q", "a"), span(1, 2, inner)), embedding))
    assert ([data for *_, data in events(trace)], tokens(trace)) == (["q", "a"], 15)


def test_older_forms_of_content():
    answer = {"role": "assistant", "content": "a"}
    numbered = {"prompt.0.role": "user", "prompt.0.content": "q", "completion.0.content": "a"}
    older = {"system": "openai", "usage.prompt_tokens": 7, "usage.completion_tokens": 3}
    by_role = [
        {"name": "gen_ai.user.message", "attributes": pairs({"content": "q"})},
        {"name": "gen_ai.choice", "attributes": pairs({"message": answer})},
    ]
    whole = [
        {"name": "gen_ai.content.prompt", "attributes": pairs({"gen_ai.prompt": "q"})},
        {"name": "gen_ai.content.completion", "attributes": pairs({"gen_ai.completion": [answer]})},
    ]
    (logged,) = span(0, 1, older)
    records = [
        {"eventName": one["name"], "body": {"kvlistValue": {"values": one["attributes"]}}}
        | {key: logged[key] for key in ("traceId", "spanId")}
        for one in by_role
    ]
    for documents in (
        [export(span(0, 1, older | numbered))],
        [export(span(0, 1, older, events=by_role))],
        [export(span(0, 1, older, events=whole))],
        [{"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}, export([logged])],
    ):
        trace = read("otlp", *documents)
        assert events(trace) == [("chat.message", "user", "q"), ("chat.message", "assistant", "a")]
        assert tokens(trace) == 10


def test_spans_may_nest_deeper_than_calls():
    spans = [span(0, 9, AGENT)[0] for _ in range(1500)] + span(1, 2, exchange("q", "a"))
    for parent, child in pairwise(spans):
        child["parentSpanId"] = parent["spanId"]
    assert len(read("otlp", export(spans)).lines) == 2


# Wirings, errors and the command


@pytest.mark.parametrize(
    ("kinds", "given", "chosen"),
    [
        ({"a": "source", "b": "handler"}, {}, ["a", "b"]),
        ({"a": "source"}, {}, ["a", "a"]),
        ({"a": "source", "b": "source"}, {"wiring": "b"}, ["b", "b"]),
        ({"a": "source", "b": "handler", "c": "handler"}, {"wiring": "c"}, ["a", "c"]),
        ({"a": "source", "b": "handler", "c": "handler"}, {}, "b, c; choose one with --wiring"),
        ({"a": "source", "b": "source", "c": "handler"}, {}, "choose one with --root-wiring"),
        ({"a": "source", "b": "handler"}, {"root_wiring": "b"}, "cannot start a lineage"),
        ({"a": "source", "bot": "handler"}, {"wiring": "bots"}, "did you mean `bot`"),
    ],
)
def test_the_choice_of_wirings(kinds, given, chosen):
    if isinstance(chosen, str):
        with pytest.raises(LockgrooveError, match=chosen):
            read("chat", USER, topology=topology(**kinds), **given)
    else:
        trace = read("chat", USER, USER, topology=topology(**kinds), **given)
        assert [one.wiring for one in trace.lines] == chosen


def test_a_topologys_budget_applies_and_another_rule_gets_a_warning():
    trace = read("otlp", export(agent(2)), topology=topology("[budget]\ntokens = 15"))
    assert refused(trace) == [("budget-exhausted", 3)]
    (warning,) = read("chat", USER, topology=topology().replace("stall", "repeat")).warnings
    assert 'set `rule = "stall"`' in warning


@pytest.mark.parametrize(
    ("form", "document", "error"),
    [
        ("chat", [USER, {"content": "x"}], "line 2: conversation 1, message 2: `role` is missing"),
        ("chat", {"messages": "x"}, "line 2: `messages` must be a list"),
        ("chat", USER | {"tool_calls": [{}]}, "message 1: a tool call has no `name`"),
        ("chat", USER | {"usage": {"total_tokens": -1}}, "`total_tokens` is '-1'"),
        ("chat", '[{"role": "user"},', "line 2: the JSON has no end"),
        ("chat", "[" * 100_000, "nests too deeply"),
        ("otlp", USER, "line 2: `resourceSpans` is missing"),
        ("otlp", export([{"traceId": "a"}]), "span 1: `spanId` is missing"),
        ("otlp", export(span(0, 1, startTimeUnixNano="noon")), "`startTimeUnixNano` is 'noon'"),
        ("otlp", export(span(0, 1, spanId="a", parentSpanId="a")), "span a has no root"),
        ("otlp", export(span(0, 1, MODEL | {"input.messages": [1]}, spanId="a")), "span a: a mes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named_and_placed(form, document, error):
    with pytest.raises(LockgrooveError, match=re.escape(error)):
        read(form, "", document)


def command(document, *options):
    return CliRunner().invoke(app, ["simulate", "-", *options], input=json.dumps(document))


def test_the_command_suggests_a_format_and_keeps_users_text_as_text():
    assert "use --format chat" in str(command([USER]).exception)
    assert "use --format otlp" in str(command(export(agent(1)), "--format", "chat").exception)
    response = {"id": "msg_1", "type": "message", "role": "assistant", "content": "hi"}
    assert "use --format chat" in command(response).stderr
    assert "need --topology" in str(command([USER], "--wiring", "a").exception)
    tool = BARE_TOOL | {"tool.name": "[red]\x1b[2J\ud800"}
    ran = command(export(span(0, 1, tool)), "--format", "otlp")
    assert "tool.call [red]\\x1b[2J\\ud800" in ran.stdout
    assert "content was not recorded" in ran.stderr
