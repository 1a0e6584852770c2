"""Handlers as real processes."""

import asyncio
import json
import random
import threading
from collections import Counter

import pytest

from lockgroove import App, LockgrooveError
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.topics import alter_topics
from tests.support.memory import event, outcome, topology_text
from tests.support.programs import eventually
from tests.support.topics import delete_topic

COUNTDOWN = """
import json, os, time

@app.handler("a")
async def countdown(event, call):
    with open(os.environ["CALLS"], "a") as calls:
        print(json.dumps([event.subject, event.data, time.time()]), file=calls)
    if event.data:
        call.emit("t", event.data - 1)
"""


def start(site, source=COUNTDOWN):
    (site.folder / "calls").touch()
    return site.handlers(source, CALLS=str(site.folder / "calls")).ready()


def calls(site):
    return [json.loads(line) for line in (site.folder / "calls").read_text().splitlines()]


def test_a_paced_spiral_finishes_whole_and_holds_up_no_other_lineage(deploy):
    rate = "[budget]\nrate = { events = 3, per = '2s' }"
    site = deploy(topology_text(rate, a='consumes = ["t"]', partitions=1))
    site.worker().ready()
    handlers = start(site)
    site.send_all("start", [event(data=10, subject="spiral")])
    paced = eventually(lambda: [one for one in site.verdicts() if one.verdict.not_before])[0]
    site.send_all("start", [event(data=0, subject="other")])
    eventually(lambda: "other" in [subject for subject, _, _ in calls(site)])
    assert paced.verdict.depth == 3

    handlers.stop()  # What finished out of order is remembered.
    start(site)
    eventually(lambda: len(calls(site)) == 12)
    laps = [(data, time) for subject, data, time in calls(site) if subject == "spiral"]
    assert [data for data, _ in laps] == list(range(10, -1, -1))
    spiral = [one.verdict for one in site.verdicts(12) if one.record.subject == "spiral"]
    assert {one.verdict for one in spiral} == {"delivered"}
    for lap, (_, time) in enumerate(laps):
        assert time * 1000 >= spiral[0].time + lap // 3 * 2000
    assert [subject for subject, _, _ in calls(site)].index("other") < 7
    assert any(
        b"ce_lineagenotbefore" in repr(one.headers()).encode() for one in site.read("delivered")
    )
    eventually(lambda: site.alarms("pacing"))


def test_a_stopped_wiring_pauses_and_one_that_takes_pages_does_not(deploy):
    pages = "[types.page]\nmust_deliver = true"
    site = deploy(topology_text(pages, a='consumes = ["t"]', b='consumes = ["page"]'))
    site.worker().ready()
    pager = '@app.handler("b")\ndef page(event, call): call.emit("acknowledged")'
    handlers = start(site, COUNTDOWN + pager)
    for wiring in ("b", "a"):
        site.cli("wiring", "stop", wiring)
    handlers.wait_for("paused")
    site.send_all("start", [event(data=1), event("page")])
    assert Counter(map(outcome, site.verdicts(3))) == {
        "delivered": 2,
        "suppressed-loop:kill-switch": 1,
    }
    assert calls(site) == []
    site.cli("wiring", "resume", "a")
    eventually(lambda: [data for _, data, _ in calls(site)] == [1, 0])


def test_a_rerun_after_a_kill_is_a_resend_and_each_run_is_charged(deploy):
    site = deploy(topology_text("[budget]\ntokens = 100", a='consumes = ["t"]'))
    site.worker().ready()
    source = """
import os, signal
from lockgroove.kafka.sender import Sender
if os.environ.get("DIE"):
    send = Sender.send
    Sender.send = lambda *arguments: (send(*arguments), os.kill(os.getpid(), signal.SIGKILL))

@app.handler("a")
def once(event, call):
    call.spend(tokens=30)
    call.emit("done", 1)
    call.emit("done", 2)
"""
    root = site.emit("start")
    assert site.handlers(source, DIE="1").ended() == -9
    site.handlers(source)
    assert Counter(map(outcome, site.verdicts(5))) == {"delivered": 3, "rejected:duplicate": 2}
    assert site.emit("b", root, 9, "probe").verdict.left.tokens == "40"


def test_failures_and_silent_calls_are_recorded_and_charged(deploy):
    site = deploy(topology_text("[budget]\ncost = 1", a='consumes = ["t"]', partitions=1))
    site.worker().ready()
    source = """
@app.handler("a", retries=2, backoff="10ms")
def work(event, call):
    call.spend(cost=0.1)
    if event.data == "fail":
        call.emit("never", 1)
        raise ValueError("no good")
    if event.data == "huge":
        call.emit("huge", __import__("os").urandom(2_000_000))
"""
    root = site.emit("start", data="silent")
    site.send_all("b", [event("t", "fail", root), event("t", "huge", root)])
    site.handlers(source)
    failures = [one for one in site.verdicts(5) if outcome(one) == "rejected:handler-failed"]
    assert [one.verdict.detail for one in failures] == ["ValueError", "OutputTooLargeError"]
    assert json.loads(failures[0].record.value) == {
        "error": "ValueError",
        "message": "no good",
        "tries": 3,
    }
    assert site.emit("b", root, 9, "probe").verdict.left.cost == "0.5"


def test_replicas_share_the_work_and_a_new_wiring_gets_no_history(deploy):
    site = deploy(topology_text().replace("[wirings.a]", "[wirings.z]"))
    site.worker().ready()
    site.emit("start", data=0, subject="history")
    site.write(topology_text('[wirings.z]\nkind = "handler"\nowner = "o"', a='consumes = ["t"]'))
    site.cli("apply")
    source = COUNTDOWN.replace('handler("a"', 'handler("a", concurrency=4')
    first = start(site, source)
    site.send_all("start", (event(data=10, subject=f"s{n}", key=f"{n}") for n in range(30)))
    start(site, source)
    site.send_all("start", (event(data=10, subject=f"t{n}", key=f"{n}") for n in range(30)))
    first.stop()
    eventually(lambda: len({(subject, data) for subject, data, _ in calls(site)}) == 60 * 11)
    assert len(calls(site)) == 60 * 11


def test_a_runaway_lineage_holds_up_no_other_and_is_handled_whole_across_a_restart(deploy):
    site = deploy(topology_text(a='consumes = ["t"]', partitions=1))
    site.worker().ready()
    source = """
import json, os, time

@app.handler("a")
def slow(event, call):
    time.sleep(float(os.environ["TAKES"]))
    with open(os.environ["CALLS"], "a") as calls:
        print(json.dumps([event.subject, event.data, 0]), file=calls)
"""
    root, flood = site.emit("start", type="root"), range(12_000)  # more than is kept in memory
    site.ask_all("b", (event("t", n, root, subject="runaway") for n in flood))
    site.ask_all("start", (event(data=n, subject=f"quiet/{n}") for n in range(3)))
    (site.folder / "calls").touch()
    handlers = site.handlers(source, CALLS=str(site.folder / "calls"), TAKES="0.02")

    def data_of(prefix):
        return [data for subject, data, _ in calls(site) if subject.startswith(prefix)]

    eventually(lambda: len(data_of("quiet")) == 3)
    handlers.stop()
    assert len(data_of("runaway")) < 2000
    site.handlers(source, CALLS=str(site.folder / "calls"), TAKES="0")
    eventually(lambda: len(data_of("runaway")) >= len(flood))
    assert data_of("runaway") == list(flood)
    assert data_of("quiet") == [0, 1, 2]


def test_a_failure_is_recorded_whatever_the_size_of_its_key(deploy):
    site = deploy(topology_text(a='consumes = ["t"]', start="max_bytes = 2_000_000"))
    site.worker().ready()
    site.handlers('@app.handler("a")\ndef work(event, call): call.emit("done")')
    site.send_all("start", [event(key=random.Random(0).randbytes(1_048_400))])
    assert site.verdicts(2)[1].verdict.detail == "OutputTooLargeError"
    alter_topics(site.cluster, "max.message.bytes", {site.topology.raw_topic("a"): "1000"})
    site.send_all("start", [event(subject=random.Random(0).randbytes(1000).hex())])
    assert site.verdicts(4)[3].verdict.detail == "OutputTooLargeError"


def test_a_page_overtakes_more_events_than_the_runtime_keeps_and_is_handled_once(deploy):
    pages = "[types.page]\nmust_deliver = true"
    site = deploy(topology_text(pages, a='consumes = ["t", "page"]', partitions=1))
    site.worker().ready()
    source = """
import json, os, time

@app.handler("a")
def slow(event, call):
    time.sleep(float(os.environ["TAKES"]))
    with open(os.environ["CALLS"], "a") as calls:
        print(json.dumps(event.data), file=calls)
"""
    flood = range(13_000)
    site.ask_all("start", (event(data=n, key="k") for n in flood))
    site.emit("start", data="page", type="page", key="k")
    (site.folder / "calls").touch()
    handlers = site.handlers(source, CALLS=str(site.folder / "calls"), TAKES="0.1")
    eventually(lambda: "page" in calls(site))
    handlers.stop()
    assert len(calls(site)) < 1000
    site.handlers(source, CALLS=str(site.folder / "calls"), TAKES="0")
    eventually(lambda: flood[-1] in calls(site))
    site.emit("start", data="last", key="k")
    eventually(lambda: "last" in calls(site))
    assert [one for one in calls(site) if one != "page"] == [*flood, "last"]
    assert calls(site).count("page") == 1


@pytest.mark.parametrize("ending", [LockgrooveError, asyncio.CancelledError])
def test_an_app_that_never_starts_leaves_no_consumer_or_thread_behind(deploy, monkeypatch, ending):
    site = deploy(topology_text(a='consumes = ["t"]'))
    site.worker().ready().stop()
    if ending is LockgrooveError:
        delete_topic(site, site.names.halts)
    app = App(site.topology, bootstrap=site.cluster.bootstrap)
    app.handler("a")(lambda event, call: None)
    app.on_exhausted("a")(lambda exhaustion: None)
    consumers, consumer_of, threads = [], Cluster.consumer, set(threading.enumerate())

    async def serve():
        task, loop = asyncio.current_task(), asyncio.get_running_loop()

        def recorded(cluster, group, **fixed):
            if ending is asyncio.CancelledError and group == site.names.handler_group("a"):
                loop.call_soon_threadsafe(task.cancel)
            consumers.append(consumer_of(cluster, group, **fixed))
            return consumers[-1]

        monkeypatch.setattr(Cluster, "consumer", recorded)
        await app.serve()

    with pytest.raises(ending):
        asyncio.run(serve())
    assert consumers
    for consumer in consumers:
        with pytest.raises(RuntimeError, match="closed"):
            consumer.poll(0)
    eventually(lambda: set(threading.enumerate()) <= threads, "the threads to end")
