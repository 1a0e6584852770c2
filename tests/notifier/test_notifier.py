"""The notifier as a process, on real Kafka."""

import base64
import hmac
import json
from contextlib import ExitStack
from itertools import product
from threading import Event

import standardwebhooks
from confluent_kafka import TopicPartition
from msgspec.structs import replace

from lockgroove.core.model.durations import format_time
from lockgroove.kafka.groups import commits_of
from lockgroove.notifier.audience import Audience
from lockgroove.notifier.bookmark import Bookmark
from lockgroove.wire.envelopes import ALARMS
from tests.support.endpoint import Endpoint
from tests.support.memory import topology_text
from tests.support.programs import eventually

KEY = bytes(range(32))
SECRET = "whsec_" + base64.b64encode(KEY).decode()
# A notifier that stopped polling for this long would lose its place in its group.
IMPATIENT = {
    "LOCKGROOVE_KAFKA_SESSION_TIMEOUT_MS": "6000",
    "LOCKGROOVE_KAFKA_MAX_POLL_INTERVAL_MS": "6000",
}


def test_a_dead_endpoint_loses_no_alarm_and_holds_up_nobody(deploy):
    with Endpoint(503) as dead, Endpoint() as alive:
        owners = f"""
        [owners.team-a]
        webhook = "{dead.url}"
        secret_env = "HOOK_SECRET"
        [owners."*"]
        webhook_env = "SLACK_URL"
        format = "slack"
        """
        site = deploy(topology_text(owners))
        site.environment |= {"HOOK_SECRET": SECRET, "SLACK_URL": alive.url}
        site.worker().ready()
        notifier = site.python("-m", "lockgroove", "notify").ready()
        root = site.emit("start", data=1)
        site.emit("a", root, 1)
        site.emit("a")
        site.emit("b", root, 1)
        assert (
            "b (owner: team-b) closed a loop"
            in json.loads(eventually(lambda: alive.taken)[0].body)["text"]
        )
        eventually(lambda: len(dead.posts) >= 2, "a retry")
        assert len({post.headers["webhook-id"] for post in dead.posts[:2]}) == 1
        notifier.stop()
        (resent,) = site.json("notify", "resend", "team-b", "--since", "1h")
        assert (resent["wiring"], alive.posts.pop().body) == ("b", alive.posts[0].body)

        # With a table of its own, team-b does not get again what `*` has posted.
        own = '[owners.team-b]\nwebhook_env = "SLACK_URL"\nformat = "slack"\n'
        site.write(topology_text(owners + own))
        assert site.json("notify", "list", status=3)[0]["owners"][2]["waiting"] == 0
        site.python("-m", "lockgroove", "notify").ready()
        tries = len(dead.posts)
        eventually(lambda: len(dead.posts) > tries)
        dead.status = 200
        eventually(lambda: len(dead.taken) == 2)
    assert len(alive.posts) == 1
    assert {json.loads(post.body)["data"]["reason"] for post in dead.taken} == {
        "loop",
        "missing-cause",
    }
    for headers, body, *_ in dead.taken:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        signature = base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
        assert headers["webhook-signature"] == f"v1,{signature}"
    assert "secret-path" not in notifier.log + repr([one.value() for one in site.read("control")])


def numbers(posts):
    verify = standardwebhooks.Webhook(SECRET).verify
    return [int(verify(post.body, post.headers)["data"]["id"][-1]) for post in posts]


def test_each_kind_of_endpoint_is_treated_as_it_asks_and_gets_every_alarm_in_the_end(deploy):
    answer = Event()
    endpoints = {
        "picky": (picky := Endpoint(lambda body: 500 if b'"picky0"' in body else 200)),
        "gone": (gone := Endpoint(410)),
        "moved": (moved := Endpoint(410)),
        "busy": (busy := Endpoint(429, {"Retry-After": "8"})),
        "away": (away := Endpoint(503, {"Retry-After": "3000"})),
        "hung": (hung := Endpoint(lambda _: answer.wait(100) and 200)),
    }
    tables = "".join(
        f'[wirings.{name}]\nkind = "source"\nowner = "{name}"\n'
        f'[owners.{name}]\nwebhook_env = "{name}"\nsecret_env = "HOOK_SECRET"\n'
        for name in endpoints
    )
    site = deploy(topology_text(tables, partitions=1))
    site.environment |= {name: one.url for name, one in endpoints.items()} | {"HOOK_SECRET": SECRET}
    worker = site.worker().ready()
    site.emit("a")
    (real,) = eventually(site.alarms)
    worker.stop()

    def publish(*numbers):
        for number, owner in product(numbers, endpoints):
            time = real.last_time + number
            alarm = replace(real, id=f"{owner}{number}", owner=owner, last_time=time)
            site.producer.produce(site.names.alarms, ALARMS.encode(alarm))
        assert site.producer.flush(60) == 0

    def listed(*options):
        (report,) = site.json("notify", "list", *options, status=None)
        return {row["owner"]: row for row in report["owners"]}

    with ExitStack() as stack:
        stack.callback(answer.set)
        for endpoint in endpoints.values():
            stack.enter_context(endpoint)
        publish(0, 1, 2)
        notifier = site.python("-m", "lockgroove", "notify", **IMPATIENT).ready()
        eventually(lambda: busy.posts)
        busy.status = 200
        eventually(lambda: len(busy.taken) == 3 and len(picky.taken) == 2)
        assert busy.posts[1].time - busy.posts[0].time >= 8
        assert (numbers(busy.taken), numbers(picky.taken)) == ([0, 1, 2], [1, 2])
        notifier.stop()  # while one post is unanswered, and another has 50 minutes to wait
        assert "maximum poll interval" not in notifier.log
        for said in ("an alarm is set aside", "lockgroove notify --enable gone"):
            assert said in notifier.log
        assert {
            owner: (row["endpoint"], row["waiting"], [one["id"] for one in row["set_aside"]])
            for owner, row in listed().items()
            if owner != "hung"
        } == {
            "picky": ("ok", 0, ["picky0"]),
            "gone": ("gone", 3, []),
            "moved": ("gone", 3, []),
            "busy": ("ok", 0, []),
            "away": ("failing", 3, []),
        }
        assert "picky0  HTTP 500" in site.cli("notify", "list", status=3).stdout
        rows = listed("--since", "now")
        assert rows["picky"]["set_aside"] == []
        assert [owner for owner, row in rows.items() if row["retry_after"]] == ["away"]
        alarms = site.cluster.partitions(site.names.alarms)
        (commit,) = commits_of(site.cluster, Audience(site.topology, "away").group, alarms)
        trouble = Bookmark.decode(commit.metadata).trouble
        assert (trouble.failures, trouble.last_tried) == (1, commit.offset)

        # A restart tries what is set aside, and remembers a 410 and a Retry-After.
        answer.set()
        picky.status = gone.status = moved.status = away.status = 200
        site.environment["moved"] += "/new"
        notifier = site.python("-m", "lockgroove", "notify").wait_for("--enable gone")
        eventually(lambda: all(set(numbers(e.taken)) == {0, 1, 2} for e in (picky, moved, hung)))
        notifier.stop()
        assert (numbers(picky.taken), numbers(busy.taken)) == ([1, 2, 0], [0, 1, 2])
        assert (len(gone.posts), len(away.posts)) == (1, 1)

        away.status = 503
        said = site.cli("notify", "resend", "away", "--since", "1h", status=1).stderr
        assert "asked the notifier to wait until" in said
        assert said.endswith(f"use --since {format_time(real.last_time)}\n"), "the one that failed"
        away.status = 200
        resent = site.json("notify", "resend", "busy", "--since", "1h")
        assert [(one["id"], one["accepted"]) for one in resent] == [
            (f"busy{number}", True) for number in range(3)
        ]
        ids = [post.headers["webhook-id"] for post in busy.taken]
        assert ids[:3] == ids[3:]

        # Retention overtakes the endpoints that were away, and the notifier goes on.
        cut = TopicPartition(site.names.alarms, 0, -1)
        for deleted in site.cluster.admin.delete_records([cut]).values():
            deleted.result()
        publish(3)
        notifier = site.python("-m", "lockgroove", "notify", "--enable", "gone", "--enable", "away")
        eventually(lambda: all(3 in numbers(one.taken) for one in endpoints.values()))
        notifier.stop()
        assert "Kafka has deleted alarms that the notifier had not read" in notifier.log
    assert site.cli("notify", "list").stdout.count("no failure; 0 set aside; 0 waiting") == 6
    assert "did you mean" in site.cli("notify", "--enable", "gon", status=1).stderr
    assert "after `list`" in site.cli("notify", "--json", "list", status=2).stderr
