"""Whatever the client file says, each client is built or the setting is named."""

import time

import pytest
from structlog.testing import capture_logs

from lockgroove import LockgrooveError
from lockgroove.kafka import oauth, tuning
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.settings import given_settings, without_aliases
from tests.support.hostile_settings import HOSTILE

OAUTH = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanisms": "OAUTHBEARER"}


def pairs(text):
    return dict(one.split("=") for one in text.split())


@pytest.mark.parametrize(
    "text",
    [
        *HOSTILE.split(),
        "request.required.acks=0",
        "topic.acks=1",
        "message.timeout.ms=0",
        "message.timeout.ms=1",
        "queue.buffering.max.ms=900000",
        "message.send.max.retries=0",
        "max.in.flight=1000000",
        "session.timeout.ms=600000",
        "message.max.bytes=1000",
        "message.max.bytes=1000000000 fetch.max.bytes=0",
        "fetch.max.bytes=500000000 receive.message.max.bytes=1000000",
        "transaction.timeout.ms=1000 linger.ms=5000 socket.timeout.ms=10",
        "transactional.id=mine group.id=mine enable.idempotence=false",
        "group.protocol=consumer session.timeout.ms=45000 group.protocol.type=consumer",
        "group.protocol=CONSUMER heartbeat.interval.ms=3000 partition.assignment.strategy=range",
    ],
)
def test_every_kind_of_client_is_built(bootstrap, text):
    Cluster(bootstrap, pairs(text)).rehearse("unused")


def test_settings_that_need_no_change_get_no_warning(bootstrap):
    for text in ("", "group.protocol=consumer", "acks=-1 linger.ms=20 message.max.bytes=1000000"):
        cluster = Cluster(bootstrap, pairs(text))
        cluster.rehearse("unused")
        assert cluster.notes == {}


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"max.request.size": "1"}, '"max.request.size". Correct or remove'),
        ({"linger.ms": "soon"}, "queue.buffering.max.ms|linger.ms"),
        ({"group.protocol": "new"}, "group.protocol"),
        ({"stats_cb": "a:b"}, "stats_cb"),
        ({"oauth_cb": "a:b"}, "sasl.mechanism=OAUTHBEARER"),
        (OAUTH | {"oauth_cb": "hunter2:f"}, "oauth_cb cannot be imported"),
        (OAUTH | {"oauth_cb": "tests.support.oauth_tokens:SHORT_LIFE"}, "does not name a function"),
        (OAUTH | {"oauth_cb": "tests.support.oauth_tokens:failing"}, "raised PermissionError"),
        (OAUTH | {"oauth_cb": "tests.support.oauth_tokens:without_expiry"}, "and its expiry"),
    ],
)
def test_a_setting_that_cannot_work_is_named(bootstrap, settings, said):
    with pytest.raises(LockgrooveError, match=said) as raised:
        Cluster(bootstrap, settings).rehearse("unused")
    assert "hunter2" not in str(raised.value)


def test_a_transaction_timeout_that_the_broker_refuses_is_named(bootstrap):
    with pytest.raises(LockgrooveError, match=r"refuses transaction\.timeout\.ms=2000000000"):
        Cluster(bootstrap, {"transaction.timeout.ms": 2_000_000_000}).producer("unused")


def test_fixed_settings_win_over_aliases_and_over_fitting():
    given = without_aliases(pairs("fetch.message.max.bytes=9 fetch.max.bytes=9 batch.size=9"))
    fixed = {"max_partition_fetch_bytes": 1, "fetch_max_bytes": 5000, "message_max_bytes": 2000}
    settings = tuning.for_consumer(given, "g", fixed).settings
    assert "fetch.message.max.bytes" not in settings
    assert {name: settings[name.replace("_", ".")] for name in fixed} == fixed
    fixed = {"batch_size": 500_000, "message_timeout_ms": 7}
    settings = tuning.for_producer(given | {"delivery.timeout.ms": 9}, None, fixed).settings
    assert (settings["batch.size"], settings["delivery.timeout.ms"]) == (500_000, 7)


def test_a_later_layer_wins_under_any_name(monkeypatch, tmp_path):
    (tmp_path / "f").write_text("acks=0\nrequest.required.acks=1\n[worker]\ntopic.acks=all")
    monkeypatch.setenv("LOCKGROOVE_CLIENT_CONFIG", str(tmp_path / "f"))
    monkeypatch.setenv("LOCKGROOVE_KAFKA_OAUTH_CB", "a:b")
    assert given_settings("worker").items() >= {"acks": "all", "oauth_cb": "a:b"}.items()
    assert given_settings("gateway")["acks"] == "1"


def test_a_token_is_shared_and_outlives_a_failure_to_renew_it(monkeypatch):
    now = time.time()
    answers = [("one", now + 100), None, None, ("two", (now + 200) * 1000)]
    source, seen = oauth.TokenSource(lambda _: answers.pop(0)), []
    with capture_logs() as logs:
        for later in (0, 40, 80, 101, 111):
            monkeypatch.setattr(oauth.time, "time", lambda later=later: now + later)
            seen.append(source.callback(None))
    assert [token for token, _ in seen] == ["one"] * 4 + ["two"]
    assert seen[-1][1] == pytest.approx(now + 200, abs=1)
    assert len(logs) == 2
