"""The CloudEvents project's own cases, through the gateway's mapping and the stamp."""

import json
import re
import textwrap

import pytest
import yaml

from lockgroove import Event
from lockgroove.core.policy.topology import Gateway
from lockgroove.gateway.requests import as_record
from lockgroove.wire.outgoing import Outgoing
from tests.support.memory import Memory
from tests.support.programs import public_data


def by_http(headers, body):
    memory, gateway = Memory(), Gateway(auth="bearer", secret_env="UNUSED")
    sent = [(name.encode(), value.encode()) for name, value in headers.items()]
    record = as_record(memory.policy, "start", gateway, sent, body.encode())
    return memory.send("start", Outgoing(record.key, record.value, record.headers))


def by_kafka(headers, body):
    sent = [(name, value.encode()) for name, value in headers.items()]
    return Memory().send("start", Outgoing(None, body.encode(), sent))


def scenarios(binding):
    text = (
        public_data("cloudevents-conformance") / f"features/{binding}-protocol-binding.feature"
    ).read_text()
    for scenario in re.split(r"Scenario.*", text)[1:]:
        steps, _, examples = scenario.partition("Examples:")
        for content_type in re.findall(r"\| (application.*?) *\|", examples) or [""]:
            yield steps.replace("<contentType>", content_type).split("When parsed")


def table(text):
    return dict(re.findall(r"\| *(\S+) *\| (.*?) *\|", text)[1:])


def quoted(text):
    return textwrap.dedent(text.split('"""')[1]).strip()


def attributes_of(judged):
    record = judged.record
    if record.structured:
        return json.loads(record.value)
    named = {one.name.removeprefix("ce_"): one.value.decode() for one in record.headers}
    return named | {"datacontenttype": record.content_type}


@pytest.mark.parametrize(("binding", "cases"), [("http", 4), ("kafka", 3)])
def test_the_feature_files(binding, cases):
    found = list(scenarios(binding))
    for given, then in found:
        if binding == "http":
            head, _, body = quoted(given).partition("\n\n")
            judged = by_http(dict(line.split(": ") for line in head.splitlines()[1:]), body)
        else:
            judged = by_kafka(table(given), quoted(given))
        event, expected = Event.of(judged), table(then)
        assert (event.verdict, event.data) == ("delivered", json.loads(quoted(then)))
        assert (event.id, event.type, event.source) == tuple(
            map(expected.get, ("id", "type", "source"))
        )
        assert attributes_of(judged).items() >= expected.items()
    assert len(found) == cases


def test_the_yaml_events_read_alike_in_both_modes_and_by_both_bindings():
    files = sorted((public_data("cloudevents-conformance") / "yaml").rglob("*.yaml"))
    cases = [
        case for file in files for case in yaml.load_all(file.read_text(), yaml.BaseLoader) if case
    ]
    for case in cases:
        attributes, body = case["ContextAttributes"], case["Data"]
        attributes |= {
            name: value.strip() for name, value in attributes.pop("Extensions", {}).items()
        }
        media = attributes.pop("datacontenttype", "application/json")
        data = json.loads(body) if "json" in media else body
        whole = json.dumps(attributes | {"datacontenttype": media, "data": data})
        read = [
            by_http(
                {f"ce-{name}": one for name, one in attributes.items()} | {"Content-Type": media},
                body,
            ),
            by_kafka(
                {f"ce_{name}": one for name, one in attributes.items()} | {"content-type": media},
                body,
            ),
            by_http({"Content-Type": "application/cloudevents+json"}, whole),
        ]
        assert [(Event.of(one).id, Event.of(one).data) for one in read] == [
            (attributes["id"], data)
        ] * 3
        assert len({one.verdict.fingerprint for one in read}) == 1
    assert len(cases) >= 12
