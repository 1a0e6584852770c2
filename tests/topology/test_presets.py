"""Each preset, both ways: an echo has the first event's fingerprint, and a real change does not.

The public payloads are single events, so each echo and each change is made here, by editing one.
"""

import json
import tomllib
from copy import deepcopy
from functools import cache
from importlib.resources import files
from itertools import combinations

import pytest

from lockgroove.core.fingerprint.jsonvalue import parse
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.documents import compile_policy
from lockgroove.simulation.deployment import Deployment
from lockgroove.topology import files as topology_files
from lockgroove.topology import load_topology, parse_topology
from lockgroove.wire.outgoing import Outgoing
from tests.support.memory import START, event, outcome, topology_text
from tests.support.programs import ROOT, public_data

SERVICES = ["chat", "debezium", "email", "github", "kubernetes", "s3", "slack", "stripe"]
PRESETS = files("lockgroove.topology") / "presets"
LATER = "2031-01-01T00:00:00Z"


def topology_with(preset):
    return parse_topology(topology_text(f'[types.t]\npreset = "{preset}"'))


@cache
def normaliser(preset):
    return Policy(topology_with(preset)).for_type("t").normaliser


def fingerprint(preset, payload):
    return normaliser(preset).fingerprint(parse(json.dumps(payload).encode()))


def place(payload, path):
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in steps:
        payload = payload[step]
    return payload, last


def edited(payload, values):
    """A copy with a value set at each dotted path."""
    payload = deepcopy(payload)
    for path, value in values.items():
        parent, last = place(payload, path)
        parent[last] = value
    return payload


def moved(payload, paths):
    """A copy with another value at each dotted path. Each must exist, so that a typo fails."""
    payload = deepcopy(payload)
    for path in paths.split():
        parent, last = place(payload, path)
        parent[last] = parent[last] + 1 if type(parent[last]) is int else f"{parent[last]}-2"
    return payload


def assert_echo(preset, first, second):
    assert first != second
    assert fingerprint(preset, first) == fingerprint(preset, second)


def assert_change(preset, first, second):
    assert fingerprint(preset, first) != fingerprint(preset, second)


def assert_both_ways(preset, payload, *, noise, content):
    """All of `noise` may move at once. Any one path of `content` makes it a change."""
    echo = moved(payload, noise)
    assert_echo(preset, payload, echo)
    for path in content.split():
        assert fingerprint(preset, payload) != fingerprint(preset, moved(echo, path)), path


def under(prefix, paths):
    return " ".join(f"{prefix}{path}" for path in paths.split()) + " "


def real(folder, pattern):
    found = [json.loads(file.read_text()) for file in sorted(public_data(folder).glob(pattern))]
    assert found, pattern
    return found


# common


def test_common_leaves_out_request_and_trace_ids_and_nothing_else():
    noise = "request_id requestId trace_id traceId span_id spanId traceparent tracestate"
    content = "id offset count page cursor attempt time updated_at correlation_id"
    fields = dict.fromkeys(f"{noise} {content}".split(), 1)
    assert_both_ways(
        "common",
        fields | {"items": [dict(fields)]},
        noise=f"{noise} {under('items.0.', noise)}",
        content=f"{content} {under('items.0.', content)}",
    )


# github

TOTALS = """updated_at pushed_at size stargazers_count watchers watchers_count forks forks_count
    open_issues open_issues_count"""
NEW_COMMENT = under("comment.", "id node_id url html_url reactions.url created_at updated_at")


def test_github_comments():
    for payload in real("github-webhooks", "issue_comment/*.json"):
        assert_both_ways(
            "github",
            payload,
            noise=NEW_COMMENT + under("repository.", TOTALS) + "issue.comments issue.updated_at",
            content="action comment.body comment.user.login issue.number repository.id sender.id",
        )


def test_github_issues():
    for payload in real("github-webhooks", "issues/*.json"):
        assert_both_ways(
            "github",
            payload,
            noise=under("repository.", TOTALS) + "issue.updated_at issue.closed_at issue.comments",
            content="action issue.title issue.body issue.number issue.id issue.milestone",
        )


def test_github_statuses_pushes_and_labels():
    for pattern, noise, content in [
        ("status/*", "id created_at updated_at", "state context description sha target_url"),
        ("push/*", "", "ref before after"),
        ("label/*", "", "action label.id label.name label.color"),
    ]:
        for payload in real("github-webhooks", pattern):
            noise_too = under("repository.", TOTALS) + noise
            assert_both_ways("github", payload, noise=noise_too, content=content)


def test_no_two_of_githubs_examples_fall_together():
    payloads = real("github-webhooks", "*/*.json")
    prints = [fingerprint("github", payload) for payload in payloads]
    assert len(payloads) == 53
    for one, other in combinations(range(len(payloads)), 2):
        assert (prints[one] == prints[other]) == (payloads[one] == payloads[other])


def test_github_pull_requests():
    repo = dict.fromkeys(TOTALS.split(), 1)
    payload = {
        "action": "created",
        "comment": {"id": 1, "pull_request_review_id": 2, "body": "typo", "path": "a", "line": 3},
        "pull_request": {
            "number": 7,
            "updated_at": LATER,
            "labels": [{"name": "bug"}, {"name": "docs"}],
            "head": {"sha": "aa", "repo": dict(repo)},
            "base": {"sha": "bb", "repo": dict(repo)},
        },
    }
    assert_both_ways(
        "github",
        payload,
        noise="comment.id comment.pull_request_review_id pull_request.updated_at "
        + under("pull_request.head.repo.", TOTALS)
        + under("pull_request.base.repo.", TOTALS),
        content="comment.path comment.line pull_request.head.sha pull_request.labels.0.name",
    )
    labels = payload["pull_request"]["labels"]
    assert_echo("github", payload, edited(payload, {"pull_request.labels": labels[::-1]}))


def test_github_keeps_what_may_be_all_that_an_event_says():
    payload = {
        "changes": {"body": {"from": "a", "to": "b"}},
        "review": {"id": 1, "body": None},
        "client_payload": {"id": 1, "updated_at": LATER},
    }
    assert_both_ways(
        "github",
        payload,
        noise="changes.body.from",
        content="changes.body.to review.id client_payload.id client_payload.updated_at",
    )


# stripe


def test_stripe_events_of_every_resource():
    resources = real("stripe-fixtures", "fixtures3.json")[0]["resources"]
    assert len(resources) == 176
    for resource in resources.values():
        payload = edited(
            resources["event"],
            {"data.object": resource, "data.previous_attributes": {}, "account": "acct_1"},
        )
        stamp = "data.object.updated" if "updated" in resource else ""
        assert_both_ways(
            "stripe",
            payload,
            noise="id created pending_webhooks request.id request.idempotency_key "
            f"data.previous_attributes {stamp}",
            content="account " + under("data.object.", " ".join(resource.keys() - {"updated"})),
        )


def test_a_thin_stripe_event_counts_whole():
    thin = {
        "id": "evt_1",
        "object": "v2.core.event",
        "type": "v2.core.account.updated",
        "related_object": {"id": "acct_1"},
    }
    assert_change("stripe", thin, moved(thin, "id"))


# slack


@pytest.mark.parametrize(
    ("name", "noise", "content"),
    [
        ("Message", "ts client_msg_id blocks.0.block_id", "text user channel thread_ts metadata"),
        ("MessageBot", "ts blocks.0.block_id", "text bot_id channel attachments.0.text"),
        ("AppMention", "ts client_msg_id edited.ts", "text user channel blocks.0.type"),
        (
            "MessageChanged",
            "ts message.edited.ts message.blocks.0.block_id previous_message.text",
            "message.text message.ts channel",
        ),
        ("ReactionAdded", "", "reaction user item.ts item.channel"),
    ],
)
def test_slack_shapes(name, noise, content):
    assert_both_ways(
        "slack",
        real("slack-event-shapes", f"{name}Payload.json")[0],
        noise="token event_id event_time event_context authorizations.0.user_id event.event_ts "
        + under("event.", noise),
        content="team_id " + under("event.", content),
    )


def test_slack_deletions_of_two_messages_with_one_text_differ():
    deleted = {"subtype": "message_deleted", "ts": "3.0", "deleted_ts": "1.0"}
    payload = {"event": deleted | {"previous_message": {"text": "hello", "ts": "1.0"}}}
    assert_both_ways("slack", payload, noise="event.ts", content="event.deleted_ts")


# debezium


@pytest.mark.parametrize(
    ("name", "prefix"),
    [("without-schema", ""), ("update", ""), ("unknown-property", ""), ("with-schema", "payload.")],
)
def test_debezium_envelopes(name, prefix):
    assert_both_ways(
        "debezium",
        real("debezium-envelopes", f"serde-{name}.json")[0],
        noise=under(prefix, "ts_ms " + under("source.", "ts_ms gtid file pos row thread")),
        content=under(prefix, "op before after.id after.email source.db source.table"),
    )


@pytest.mark.parametrize("prefix", ["", "payload."])
@pytest.mark.parametrize(
    "position", ["lsn txId xmin sequence ts_us ts_ns", "change_lsn commit_lsn event_serial_no"]
)
def test_debezium_deletes_from_other_databases(prefix, position):
    envelope = {
        "op": "d",
        "before": {"id": 1, "ts_ms": 1, "lsn": 1},
        "after": None,
        "source": dict.fromkeys(["schema", *position.split()], 1),
        "transaction": {"id": "7", "total_order": 1, "data_collection_order": 1},
    }
    transaction = under("transaction.", "id total_order data_collection_order")
    assert_both_ways(
        "debezium",
        {"payload": envelope} if prefix else envelope,
        noise=under(prefix, under("source.", position) + transaction),
        content=under(prefix, "before.id before.ts_ms before.lsn source.schema"),
    )


def test_two_mongodb_deletes_differ_though_neither_names_its_document():
    delete = {"op": "d", "before": None, "after": None, "source": {"ord": 1, "wallTime": 1}}
    assert_change("debezium", delete, moved(delete, "source.wallTime"))


# kubernetes


@pytest.mark.parametrize("prefix", ["", "object."])
@pytest.mark.parametrize(
    ("name", "noise", "content"),
    [
        (
            "deployment",
            "metadata.generation status.observedGeneration status.conditions.0.lastUpdateTime "
            "status.conditions.0.lastTransitionTime",
            "spec.replicas spec.template.spec.containers.0.image status.conditions.0.status",
        ),
        ("elasticsearch", "metadata.generation status.observedGeneration", "status.readyReplicas"),
        ("endpoints", "metadata.managedFields.0.time", "subsets.0.addresses.0.ip"),
        ("ssd-deploy-with-manual-apply-predicted", "metadata.managedFields", "spec.replicas"),
    ],
)
def test_kubernetes_objects(prefix, name, noise, content):
    live = real("kubernetes-objects", f"diff/testdata/{name}-live.json")[0]
    assert_both_ways(
        "kubernetes",
        {"type": "MODIFIED", "object": live} if prefix else live,
        noise=under(prefix, f"metadata.resourceVersion {noise}"),
        content=under(prefix, f"metadata.uid metadata.labels metadata.annotations {content}"),
    )


def test_kubernetes_conditions_are_a_set_and_containers_are_not():
    conditions = [{"type": "Ready", "lastProbeTime": 1}, {"type": "Up", "lastHeartbeatTime": 1}]
    containers = [{"name": "migrate"}, {"name": "warm"}]
    pod = {"spec": {"initContainers": containers}, "status": {"conditions": conditions}}
    reordered = [{"type": "Up", "lastHeartbeatTime": 2}, {"type": "Ready", "lastProbeTime": 2}]
    assert_echo("kubernetes", pod, edited(pod, {"status.conditions": reordered}))
    assert_change("kubernetes", pod, edited(pod, {"spec.initContainers": containers[::-1]}))


# s3


def test_s3_notifications():
    noise = """eventTime responseElements.x-amz-request-id responseElements.x-amz-id-2
        requestParameters.sourceIPAddress s3.object.versionId s3.object.sequencer"""
    content = "eventName s3.bucket.name s3.object.key s3.object.eTag s3.object.size"
    for payload in real("aws-lambda-events", "s3-event*.json"):
        assert_both_ways(
            "s3", payload, noise=under("Records.0.", noise), content=under("Records.0.", content)
        )


def test_s3_through_eventbridge():
    written = {"key": "a.png", "size": 9, "etag": "e1", "version-id": "v1", "sequencer": "01"}
    detail = {"bucket": {"name": "b"}, "object": written, "request-id": "r1"}
    assert_both_ways(
        "s3",
        {"id": "1", "time": LATER, "detail": detail | {"source-ip-address": "192.0.2.1"}},
        noise="id time "
        + under("detail.", "request-id source-ip-address object.version-id object.sequencer"),
        content=under("detail.", "bucket.name object.key object.etag object.size"),
    )


# email


def mail(lap, body="I am away.", subject="Hello"):
    parts = "".join(
        f"--b{lap}\r\nContent-Type: text/{kind}\r\n\r\n{body}\r\n" for kind in ("plain", "html")
    )
    headers = (
        f"Received: from a.example\r\n by b.example id {lap}\r\nMessage-ID: <{lap}@a.example>\r\n"
        f"Subject: {subject}\r\nContent-Type: multipart/alternative; boundary=b{lap}\r\n"
    )
    return {
        "mail": {
            "messageId": f"m{lap}",
            "commonHeaders": {"from": ["desk@a.example"], "subject": subject},
        },
        "content": f"{headers}\r\n{parts}--b{lap}--\r\n",
    }


def test_email_with_the_headers_of_real_notifications():
    for payload in real("aws-lambda-events", "ses-*.json"):
        notification = payload["Records"][0]["ses"]
        headers = "".join(
            "{name}: {value}\r\n".format(**h) for h in notification["mail"]["headers"]
        )
        notification["content"] = f"{headers}\r\nI am away.\r\n"
        assert_both_ways(
            "email",
            notification,
            noise="receipt.timestamp receipt.processingTimeMillis "
            + under("mail.", "messageId timestamp source headers.1.value")
            + under("mail.commonHeaders.", "messageId date returnPath"),
            content="content receipt.recipients.0 "
            + under("mail.commonHeaders.", "from.0 to.0 subject"),
        )
        relayed = {"content": f"Received: by c.example\r\n{notification['content']}"}
        assert_echo("email", notification, edited(notification, relayed))


def test_email_with_no_body_is_told_apart_by_its_id():
    for payload in real("aws-lambda-events", "ses-*.json"):
        assert_change("email", payload, moved(payload, "Records.0.ses.mail.messageId"))
    stored = {"receipt": {"action": {"type": "S3", "objectKey": "m1"}}}
    assert_change("email", stored, moved(stored, "receipt.action.objectKey"))


def test_email_boundaries_and_reply_prefixes_do_not_count():
    assert_echo("email", mail(1), mail(2, subject="RE: Fwd: Re: Hello"))
    assert_change("email", mail(1, subject="Score: 1"), mail(2, subject="Sco1"))


@pytest.mark.parametrize(
    "body", ["Date: {} May", "Message-ID: <{}@a.example>", "--retries={}\r\n--force", "--{}--"]
)
def test_email_bodies_that_look_like_transport_count(body):
    assert_change("email", mail(1, body.format(1)), mail(1, body.format(2)))
    first, second = ({"content": f"To: a\n\n{body.format(n)}\n\nBye\n"} for n in (1, 2))
    assert_change("email", first, second)


# chat

CALL = {"id": "call_1", "type": "function", "function": {"name": "get", "arguments": '{"id":1}'}}
USE = {"type": "tool_use", "id": "toolu_1", "name": "get", "input": {"id": 1, "created": 1}}
THINKING = {"type": "thinking", "thinking": "Look it up.", "signature": "c2ln"}
COMPLETION = {
    "id": "chatcmpl-1",
    "created": 1,
    "model": "m",
    "system_fingerprint": "fp_1",
    "service_tier": "default",
    "usage": {"total_tokens": 9},
    "choices": [{"finish_reason": "tool_calls", "message": {"content": "", "tool_calls": [CALL]}}],
}
MESSAGES = [
    (
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        "tool_calls.0.id",
        "role content tool_calls.0.function.name tool_calls.0.function.arguments",
    ),
    ({"role": "tool", "tool_call_id": "call_1", "content": "ok"}, "tool_call_id", "content"),
    (
        {"role": "assistant", "content": [THINKING, USE]},
        "content.0.signature content.1.id",
        "content.0.thinking content.1.name content.1.input.id content.1.input.created",
    ),
    (
        {"role": "user", "content": [{"tool_use_id": "toolu_1", "content": "ok"}]},
        "content.0.tool_use_id",
        "content.0.content",
    ),
]


def test_chat_completions():
    assert_both_ways(
        "chat",
        COMPLETION,
        noise="id created system_fingerprint service_tier usage.total_tokens "
        "choices.0.message.tool_calls.0.id",
        content="model choices.0.finish_reason choices.0.message.content "
        "choices.0.message.tool_calls.0.function.arguments",
    )


@pytest.mark.parametrize(("message", "noise", "content"), MESSAGES)
def test_chat_messages_alone_and_in_a_request(message, noise, content):
    assert_both_ways("chat", message, noise=noise, content=content)
    assert_both_ways(
        "chat",
        {"messages": [message]},
        noise=under("messages.0.", noise),
        content=under("messages.0.", content),
    )


def test_chat_responses():
    output = [
        {"type": "reasoning", "id": "rs_1", "encrypted_content": "x", "summary": []},
        {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "get", "arguments": "{}"},
    ]
    stamps = "id created_at completed_at previous_response_id"
    assert_both_ways(
        "chat",
        dict.fromkeys(stamps.split(), 1) | {"status": "completed", "output": output},
        noise=f"{stamps} output.0.id output.0.encrypted_content output.1.id output.1.call_id",
        content="status output.0.summary output.1.name output.1.arguments",
    )
    result = {"type": "function_call_output", "call_id": "c1", "output": "ok"}
    assert_both_ways("chat", result, noise="call_id", content="output")
    assert_both_ways(
        "chat",
        {"input": [result, {"type": "item_reference", "id": "msg_1"}]},
        noise="input.0.call_id",
        content="input.0.output input.1.id",
    )


def test_chat_keeps_real_turns_apart_whatever_their_ids():
    lines = (public_data("agent-runs") / "airline.jsonl").read_text().splitlines()
    texts = {json.dumps(json.loads(line).get("data")) for line in lines}

    def prints(id):
        turns = (
            edited(COMPLETION, {"id": id, "choices.0.message.content": json.loads(text)})
            for text in texts
        )
        return [fingerprint("chat", turn) for turn in turns]

    assert prints("a") == prints("b")
    assert len(set(prints("a"))) == len(texts) > 1000


# The stored policy


def test_every_preset_is_tested_here():
    assert {file.name for file in PRESETS.iterdir()} == {f"{n}.toml" for n in [*SERVICES, "common"]}


@pytest.mark.parametrize("preset", [*SERVICES, "common"])
def test_a_presets_settings_are_copied_into_the_document(preset):
    settings = tomllib.loads((PRESETS / f"{preset}.toml").read_text())
    stored = json.loads(topology_with(preset).document())["types"]["t"]
    assert settings
    assert settings.keys() <= {"only", "ignore", "masks", "unordered", "subject_masks", "prose"}
    assert {key: stored[key] for key in settings} == settings


def test_a_changed_preset_file_does_not_change_a_stored_policy(tmp_path, monkeypatch):
    stored = topology_with("common").document()
    (tmp_path / "presets").mkdir()
    (tmp_path / "presets" / "common.toml").write_text('ignore = ["amount"]')
    monkeypatch.setattr(topology_files, "files", lambda _: tmp_path)
    compile_policy.cache_clear()

    def counted(document):
        rules = compile_policy(document).for_type("t").normaliser
        return rules.normalise({"amount": "5", "trace_id": "a"})

    assert counted(stored) == {"amount": "5"}
    assert counted(topology_with("common").document()) == {"trace_id": "a"}


# The ready topologies

ROW = {"op": "u", "ts_ms": 1, "before": None, "after": {"id": 7, "name": "a", "updated_at": 1}}
UPLOAD = {
    "eventName": "ObjectCreated:Put",
    "responseElements": {"x-amz-request-id": "r1"},
    "s3": {"object": {"key": "a.png", "eTag": "e1"}},
}
# A record, its subject, what an echo moves, and what a change moves.
READY = {
    "chat": ({"conversation_id": "c1", "id": 1, "content": "Hi"}, "c1", "id", "content"),
    "debezium": (ROW, "7", "ts_ms after.updated_at", "after.name"),
    "email": (mail(1), "desk@a.example", "mail.messageId", "mail.commonHeaders.subject"),
    "github": (
        {"issue": {"url": "issues/1"}, "comment": {"id": 1, "body": "Thanks"}},
        "issues/1",
        "comment.id",
        "comment.body",
    ),
    "kubernetes": (
        {"object": {"metadata": {"uid": "u1", "resourceVersion": "1"}, "spec": {"replicas": 1}}},
        "u1",
        "object.metadata.resourceVersion",
        "object.spec.replicas",
    ),
    "s3": (
        {"Records": [UPLOAD]},
        "a.png",
        "Records.0.responseElements.x-amz-request-id",
        "Records.0.s3.object.eTag",
    ),
    "slack": (
        {"event_id": "Ev1", "event": {"type": "message", "channel": "C1", "ts": 1, "text": "Hi"}},
        "C1",
        "event_id event.ts",
        "event.text",
    ),
    "stripe": (
        {"id": "evt_1", "type": "customer.updated", "data": {"object": {"id": "c1", "name": "a"}}},
        "c1",
        "id",
        "data.object.name",
    ),
}


def ready(service):
    topology = load_topology(ROOT / "topology" / f"{service}.toml")
    (source,) = (name for name, wiring in topology.wirings.items() if wiring.kind == "source")
    return topology, source


def plain(payload, cause=None):
    headers = [("ce_lineagetoken", cause.token.encode())] if cause else []
    return Outgoing(None, json.dumps(payload).encode(), headers)


@pytest.mark.parametrize("service", SERVICES)
def test_a_ready_topology_cuts_an_echo_that_joins_its_lineage(service):
    payload, subject, noise, content = READY[service]
    topology, source = ready(service)
    site = Deployment(topology, START)
    root = site.send(source, plain(payload))
    assert (outcome(root), root.record.subject) == ("delivered", subject)
    echo = moved(payload, noise)
    assert outcome(site.send(source, plain(echo, root))) == "suppressed-loop:loop"
    assert outcome(site.send(source, plain(moved(echo, content), root))) == "delivered"


@pytest.mark.parametrize("service", SERVICES)
def test_a_ready_topology_bounds_echoes_that_join_no_lineage(service):
    payload, _, noise, _ = READY[service]
    topology, source = ready(service)
    site, outcomes = Deployment(topology, START), []
    limit = topology.wirings[source].subject_limit.events
    for _ in range(limit + 1):
        payload = moved(payload, noise)
        outcomes.append(outcome(site.send(source, plain(payload))))
    assert outcomes == ["delivered"] * limit + ["budget-exhausted:subject-limit"]


@pytest.mark.parametrize(
    ("service", "type", "payload", "path"),
    [
        ("s3", "ObjectTagging:Put", {"Records": [{"eventTime": 1}]}, "Records.0.eventTime"),
        ("slack", "file_change", {"event": {"event_ts": 1}}, "event.event_ts"),
        ("stripe", "crm.updated", {"account": "a", "name": "b"}, "name"),
    ],
)
def test_a_ready_topology_keeps_its_preset_off_other_events(service, type, payload, path):
    topology, source = ready(service)
    site = Deployment(topology, START)
    root = site.send(source, event(type, payload))
    assert outcome(site.send(source, event(type, moved(payload, path), root))) == "delivered"
