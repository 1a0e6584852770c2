"""One post, and what is made of its answer."""

import base64
import json
from datetime import UTC, datetime
from threading import Event

import pytest
import standardwebhooks

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.topology import Contact
from lockgroove.notifier.answers import PostFailure, failure_of
from lockgroove.notifier.bodies import slack_body
from lockgroove.notifier.resend import resend
from lockgroove.notifier.webhook import Posting, Webhook
from tests.support.endpoint import Endpoint
from tests.support.memory import Memory

NOW = datetime(2026, 11, 6, 8, 49, 7, tzinfo=UTC)


@pytest.fixture(scope="module")
def alarm():
    memory = Memory()
    type = "<!channel> & <https://example.org|click> é"
    memory.emit("a", memory.emit("start", data=1, type=type), 1, type)
    return memory.latest_alarms()[0]


def slack(url):
    return Webhook("sre", Contact(webhook=url, format="slack"))


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("30", 30),
        (" 030 ", 30),
        ("1.5", 1.5),
        ("Fri, 06 Nov 2026 08:49:37 GMT", 30),
        ("Friday, 06-Nov-26 08:49:37 GMT", 30),
        ("Fri Nov  6 08:49:37 2026", 30),
        ("Fri, 06 Nov 2026 08:00:00 GMT", 0),
        ("Fri, 31 Dec 9999 23:59:59 GMT", 3600),
        ("86400", 3600),
        pytest.param("9" * 5000, 3600, id="huge"),
        *((wrong, 0) for wrong in ("", "-5", "soon", "nan", "inf", "²", "Fri, 99 Nov 2026 1:1")),
    ],
)
def test_retry_after_is_seconds_or_a_date_and_is_bounded(value, seconds):
    assert failure_of(503, {"retry-after": value}, NOW).retry_after == seconds


def test_a_date_is_read_by_the_endpoints_own_clock():
    headers = {
        "date": "Fri, 06 Nov 2026 07:00:00 GMT",
        "retry-after": "Fri, 06 Nov 2026 07:02:00 GMT",
    }
    assert failure_of(429, headers, NOW).retry_after == 120


@pytest.mark.parametrize(
    ("status", "failure"),
    [
        (200, None),
        (204, None),
        (410, PostFailure("HTTP 410", is_gone=True)),
        (429, PostFailure("HTTP 429", throttles=True)),
        (500, PostFailure("HTTP 500")),
    ],
)
def test_each_status_over_http(alarm, status, failure):
    with Endpoint(status) as endpoint:
        assert slack(endpoint.url).post(alarm) == failure


@pytest.mark.parametrize("location", ["/moved", "http://[not-an-address"])
def test_a_redirect_is_a_failure_and_is_not_followed(alarm, location):
    with Endpoint(307, {"Location": location, "Retry-After": "9"}) as endpoint:
        assert slack(endpoint.url).post(alarm) == PostFailure("HTTP 307", True, 9)
    assert len(endpoint.posts) == 1


def test_a_post_ends_at_its_deadline_though_the_endpoint_has_not_answered(alarm):
    answer = Event()
    with Endpoint(lambda _: answer.wait(60) and 200) as endpoint:
        posting = Posting(slack(endpoint.url), alarm, patience=0.1)
        while not posting.has_ended():
            pass
        assert posting.failure == PostFailure("Timeout", throttles=True)
        answer.set()


def test_the_reference_library_verifies_a_post_with_the_new_secret_or_the_old(alarm, monkeypatch):
    new, old, wrong = (f"whsec_{base64.b64encode(bytes([n]) * 32).decode()}" for n in range(3))
    monkeypatch.setenv("HOOK", new)
    monkeypatch.setenv("HOOK_OLD", old)
    with Endpoint() as endpoint:
        Webhook("sre", Contact(webhook=endpoint.url, secret_env="HOOK")).post(alarm)
    (post,) = endpoint.posts
    for secret in (new, old):
        body = standardwebhooks.Webhook(secret).verify(post.body, post.headers)
        assert (body["type"], body["data"]["type"]) == ("lockgroove.alarm.loop", alarm.type)
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(wrong).verify(post.body, post.headers)


@pytest.mark.parametrize(
    ("status", "wait", "tried"), [(500, "", 3), (410, "", 1), (429, "3000", 1), (200, "", 3)]
)
def test_a_resend_goes_past_a_refusal_but_stops_when_it_is_told_to(alarm, status, wait, tried):
    with Endpoint(status, {"Retry-After": wait}) as endpoint:
        assert len(list(resend(slack(endpoint.url), [alarm] * 3, lambda *_: None))) == tried
    assert len(endpoint.posts) == tried


def test_a_producers_text_cannot_mention_or_link_in_slack(alarm):
    body = slack_body(alarm)
    assert "&lt;!channel&gt; &amp;" in body["text"]
    assert "<" not in json.dumps(body)
    assert {block["text"]["type"] for block in body["blocks"]} == {"plain_text"}


@pytest.mark.parametrize(("secret", "said"), [("", "is not set"), ("not base64!", "Base64")])
def test_a_missing_or_malformed_secret_is_named(monkeypatch, secret, said):
    monkeypatch.setenv("HOOK_SECRET", secret)
    with pytest.raises(LockgrooveError, match=f"owners.sre.secret_env: .*HOOK_SECRET.*{said}"):
        Webhook("sre", Contact(webhook="http://127.0.0.1:1/", secret_env="HOOK_SECRET"))
