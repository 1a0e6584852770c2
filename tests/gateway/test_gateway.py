import hmac
import http.client
import json
import re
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
from tests.support.programs import lockgroove
from tests.support.site import Site

SECRETS = {
    "github": "It's a Secret to Everybody",
    "stripe": "whsec_plain",
    "standard-webhooks": "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0",
    "bearer": "a-bearer-token",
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
    before = len(site.verdicts())
    assert requests.post(f"{site.door}/{wiring}", body, headers=headers).status_code == 202
    return site.verdicts(before + 1)[-1]


def test_each_wiring_takes_its_own_signature_and_no_other(site):
    body, other = b'{"a": 1}', "whsec_b3RoZXI="
    for auth in SECRETS:
        record = post(site, auth, body, signed(auth, body) | {"Cookie": "c"}).record
        assert (record.value, {one.name for one in record.headers} - {"ce_id"}) == (body, set())
        wrong = [
            {},
            signed(auth, body, other),
            *(signed(one, body) for one in SECRETS if one != auth),
        ]
        wrong += [signed(auth, b"{}")] * (auth != "bearer")
        wrong += [signed(auth, body, age=400)] * (auth in ("stripe", "standard-webhooks"))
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
    headers = signed("github", form) | {"Content-Type": "application/x-www-form-urlencoded"}
    assert Event.of(post(site, "github", form, headers)).data == {"a": "b c+"}


def test_a_body_past_the_limit_is_refused_before_it_is_sent(site):
    for extra in ({}, {"Expect": "100-continue"}):
        connection = http.client.HTTPConnection(urlsplit(site.door).netloc, timeout=30)
        connection.request(
            "POST", "/bearer", headers=BEARER | extra | {"Content-Length": str(10**12)}
        )
        assert connection.getresponse().status == 413
    chunks = (b"x" * 1000 for _ in range(6))
    assert requests.post(f"{site.door}/bearer", chunks, headers=BEARER).status_code == 413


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
    topic = site.topology.raw_topic("bearer")
    site.cluster.admin.delete_topics([topic])[topic].result()
    door = re.search(r"http://[\d.:]+", gateway.log)[0]
    assert requests.post(f"{door}/bearer", json.dumps("private"), headers=BEARER).status_code == 503
    gateway.stop()
    assert "private" not in gateway.log
