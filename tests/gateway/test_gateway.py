import gzip
import hmac
import http.client
import json
import re
import select
import socket
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode, urlsplit

import pytest
import requests
from cloudevents.core.bindings import http as http_binding
from cloudevents.core.bindings import kafka as kafka_binding
from cloudevents.core.v1.event import CloudEvent
from standardwebhooks import Webhook

from lockgroove import Event
from tests.support.memory import outcome
from tests.support.programs import lockgroove
from tests.support.site import Site
from tests.support.topics import delete_topic

SECRETS = {
    "github": "It's a Secret to Everybody",
    "stripe": "whsec_plain",
    "standard-webhooks": "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0",
    "bearer": "a-bearer-token",
    "slack": "a-signing-secret",
}
TOPOLOGY = 'name = "test"\npartitions = 2\ndelivered_format = "passthrough"\n' + "".join(
    f"""[wirings.{auth}]
kind = "source"
owner = "platform"
type = "plain"
gateway = {{ auth = "{auth}", secret_env = "SECRET_{n}", type_prefix = "gh.", max_bytes = 5000 }}
"""
    for n, auth in enumerate(SECRETS)
)
TOPOLOGY += """[wirings.batches]
kind = "source"
owner = "platform"
gateway = { auth = "bearer", secret_env = "SECRET_3" }
decode = [{ path = "$", as = ["gzip", "json"] }]
split = "$[*]"
"""
SIGN_THE_TIME = ("stripe", "standard-webhooks", "slack")
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
BEARER = {"Authorization": f"Bearer {SECRETS['bearer']}"}


def signed(auth, body, secret=None, age=0):
    secret, when = secret or SECRETS[auth], datetime.now(UTC) - timedelta(seconds=age)
    sent, id = str(int(when.timestamp())), f"msg-{time.monotonic_ns()}"
    if auth == "standard-webhooks":
        signature = Webhook(secret).sign(id, when, body.decode())
        return {"webhook-id": id, "webhook-timestamp": sent, "webhook-signature": signature}
    if auth == "stripe":
        mac = hmac.digest(secret.encode(), f"{sent}.".encode() + body, "sha256").hex()
        return {"Stripe-Signature": f"t={sent},v1=00,v1={mac},v0=00"}
    if auth == "slack":
        mac = hmac.digest(secret.encode(), f"v0:{sent}:".encode() + body, "sha256").hex()
        return {"X-Slack-Request-Timestamp": sent, "X-Slack-Signature": f"v0={mac}"}
    mac = hmac.digest(secret.encode(), body, "sha256").hex()
    return (
        {"X-Hub-Signature-256": f"sha256={mac}"}
        if auth == "github"
        else {"Authorization": f"Bearer {secret}"}
    )


@pytest.fixture(scope="module")
def site(bootstrap, tmp_path_factory):
    with Site(bootstrap, tmp_path_factory.mktemp("gateway"), TOPOLOGY) as site:
        site.worker().ready()
        site.environment |= {f"SECRET_{n}": secret for n, secret in enumerate(SECRETS.values())}
        site.gateway = site.python(
            "-m", "lockgroove", "gateway", "--http", "0", SECRET_3_OLD="old"
        ).ready()
        site.door = re.search(r"http://[\d.:]+", site.gateway.log)[0]
        yield site


def post(site, wiring, body, headers):
    before, accepted = len(site.verdicts()), 200 if wiring == "slack" else 202
    assert requests.post(f"{site.door}/{wiring}", body, headers=headers).status_code == accepted
    return site.verdicts(before + 1)[-1]


def test_each_wiring_takes_its_own_signature_and_no_other(site):
    body, other = b'{"a": 1}', "whsec_b3RoZXI="
    for auth in SECRETS:
        record = post(site, auth, body, signed(auth, body) | {"Cookie": "c"}).record
        passed_on = {one.name for one in record.headers} - {"ce_id", "content-type"}
        assert (record.value, passed_on) == (body, set())
        wrong = [
            {},
            signed(auth, body, other),
            *(signed(one, body) for one in SECRETS if one != auth),
        ]
        wrong += [signed(auth, b"{}")] * (auth != "bearer")
        wrong += [signed(auth, body, age=age) for age in (400, -400)] * (auth in SIGN_THE_TIME)
        wrong += [dict.fromkeys(signed(auth, body), junk) for junk in ("t=\xe9,v1,", "9" * 30)]
        statuses = {
            requests.post(f"{site.door}/{auth}", body, headers=one).status_code for one in wrong
        }
        assert statuses == {401}
    assert post(site, "bearer", body, {"Authorization": "bearer old"}).token


def test_githubs_own_example_and_its_headers(site):
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    about = {"X-GitHub-Event": "ping", "X-GitHub-Delivery": "d1", "ce-type": "page.raised"}
    record = post(
        site, "github", b"Hello, World!", about | {"X-Hub-Signature-256": signature}
    ).record
    assert (record.type, record.id) == ("gh.ping", "d1")
    form = urlencode({"payload": '{"a": "b c+"}'}).encode()
    headers = signed("github", form) | FORM
    assert Event.of(post(site, "github", form, headers)).data == {"a": "b c+"}


def test_slacks_checks_are_answered_and_are_not_events(site):
    before, url = len(site.read("raw.slack")), f"{site.door}/slack"
    body = b'{"token": "t", "challenge": "say-this", "type": "url_verification"}'
    answer = requests.post(url, body, headers=signed("slack", body))
    assert (answer.status_code, answer.text) == (200, "say-this")
    assert answer.headers["Content-Type"].startswith("text/plain")
    for wrong in ({}, FORM, signed("slack", body, "other"), FORM | signed("slack", body, age=400)):
        answer = requests.post(url, body, headers=wrong)
        assert (answer.status_code, "say-this" in answer.text) == (401, False)
    answer = requests.post(url, {"ssl_check": "1", "token": "t"})
    assert (answer.status_code, answer.text, answer.headers["Connection"]) == (200, "", "close")
    assert requests.post(url, {"command": "/deploy", "text": "ssl_check=1"}).status_code == 401
    assert len(site.read("raw.slack")) == before


def test_a_retry_from_slack_is_a_resend(site):
    body = b'{"type": "event_callback", "event_id": "Ev1", "event": {"type": "url_verification"}}'
    first = post(site, "slack", body, signed("slack", body) | {"ce-type": "page.raised"})
    assert (first.record.type, first.record.id, outcome(first)) == ("plain", "Ev1", "delivered")
    retry = {"x-slack-retry-num": "1", "x-slack-retry-reason": "http_timeout"}
    again = post(site, "slack", body, signed("slack", body) | retry)
    assert again.verdict.reason == "duplicate"
    assert {one.name: one.value.decode() for one in again.record.headers}.items() >= retry.items()


def test_the_handshake_of_cloudevents(site):
    def ask(wiring, headers):
        answer = requests.options(f"{site.door}/{wiring}", headers=headers)
        consent = (answer.headers.get(f"WebHook-Allowed-{one}") for one in ("Origin", "Rate"))
        return answer.status_code, "POST" in answer.headers.get("Allow", ""), *consent

    origin = {"WebHook-Request-Origin": "emitter.example.com", "WebHook-Request-Rate": "120"}
    with socket.create_server(("127.0.0.1", 0)) as callback:
        origin["WebHook-Request-Callback"] = f"http://127.0.0.1:{callback.getsockname()[1]}/"
        for wiring, more in (("bearer", {}), ("bearer", BEARER), ("standard-webhooks", {})):
            assert ask(wiring, origin | more) == (200, True, "emitter.example.com", "*")
        assert ask("bearer", {}) == (200, True, None, None)
        assert ask("bearer", origin | {"Authorization": "Bearer no"}) == (401, False, None, None)
        assert ask("bearer", {"WebHook-Request-Origin": "\xe9"}) == (400, False, None, None)
        assert ask("github", origin) == (405, True, None, None)
        assert ask("nobody", origin) == (404, False, None, None)
        assert select.select([callback], [], [], 0)[0] == []


def test_a_body_past_the_limit_is_refused_before_it_is_sent(site):
    for extra in ({}, {"Expect": "100-continue"}):
        connection = http.client.HTTPConnection(urlsplit(site.door).netloc, timeout=30)
        connection.request(
            "POST", "/bearer", headers=BEARER | extra | {"Content-Length": str(10**12)}
        )
        assert connection.getresponse().status == 413
    chunks = (b"x" * 1000 for _ in range(6))
    assert requests.post(f"{site.door}/bearer", chunks, headers=BEARER).status_code == 413
    assert site.gateway.log.count("the body is larger than 5,000 bytes") == 1


def test_the_official_sdk_writes_by_http_and_kafka_and_reads_passthrough(site):
    for number, form in enumerate(("to_binary_event", "to_structured_event") * 2):
        attributes = {"id": f"sdk-{number}", "source": "/s", "type": "t", "subject": "€ 100% é"}
        sent = CloudEvent(attributes | {"datacontenttype": "application/json"}, {"n": number})
        if number < 2:
            message = getattr(http_binding, form)(sent)
            judged = post(site, "bearer", message.body, message.headers | BEARER)
        else:
            message = getattr(kafka_binding, form)(sent)
            (judged,) = site.ask_all("bearer", [(message.key, message.value, message.headers)])
        assert (judged.record.subject, Event.of(judged).data) == (
            attributes["subject"],
            {"n": number},
        )
        own = ("ce_lineageevent", judged.verdict.event.encode())
        (out,) = [one for one in site.read("delivered") if own in one.headers()]
        back = getattr(kafka_binding, form.replace("to_", "from_"))(
            kafka_binding.KafkaMessage(dict(out.headers()), out.key(), out.value())
        )
        assert (back.get_id(), back.get_data()) == (attributes["id"], {"n": number})


def test_passthrough_keeps_the_bytes_and_trace_headers_and_no_forged_provenance(site):
    trace = [("traceparent", b"00-0af7-b7ad-01"), ("tracestate", b"a=b"), ("theirs", b"\xff")]
    forged = [("ce_lineagedepth", b"9"), ("lockgroove-verdict", b"x")]
    (judged,) = site.ask_all("bearer", [(b"through", b'{ "a":1.0 }', trace + forged)])
    (out,) = [one for one in site.read("delivered") if one.key() == b"through"]
    assert (out.value(), out.headers()[:3]) == (b'{ "a":1.0 }', trace)
    assert [value for name, value in out.headers() if name == "ce_lineagedepth"] == [b"0"]
    assert site.json("why", judged.verdict.event)[0]["verdict"] == "delivered"
    assert site.json("replay")[0]["mismatches"] == 0


def test_it_never_says_yes_to_what_kafka_does_not_have(deploy):
    site = deploy(TOPOLOGY)
    site.worker().ready().stop()
    assert "SECRET_0 is not set" in lockgroove("gateway", env=site.environment, status=1).stderr
    secrets = {f"SECRET_{n}": secret for n, secret in enumerate(SECRETS.values())}
    gateway = site.python("-m", "lockgroove", "gateway", "--http", "0", **secrets).ready()
    delete_topic(site, site.topology.raw_topic("bearer"))
    door = re.search(r"http://[\d.:]+", gateway.log)[0]
    assert requests.post(f"{door}/bearer", json.dumps("private"), headers=BEARER).status_code == 503
    gateway.stop()
    assert "private" not in gateway.log


def test_a_compressed_batch_is_taken_only_by_a_wiring_that_opens_it(site):
    events = [{"specversion": "1.0", "type": "t", "id": id, "source": "s"} for id in "ab"]
    body, before = gzip.compress(json.dumps(events).encode()), len(site.verdicts())
    labels = {"Content-Encoding": "gzip", "Content-Type": "application/cloudevents-batch+json"}
    for label in labels.items():
        refused = requests.post(f"{site.door}/bearer", body, headers=BEARER | dict([label]))
        assert refused.status_code == 415
    assert requests.post(f"{site.door}/batches", body, headers=BEARER | labels).status_code == 202
    assert {one.record.id for one in site.verdicts(before + 2)[before:] if one.token} == {"a", "b"}
