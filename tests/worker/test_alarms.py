"""Alarms, kill switches and pages, across partitions, workers and restarts."""

import shutil
from collections import Counter
from datetime import UTC, datetime
from functools import cache

from lockgroove.core.model.journal import EventId
from lockgroove.wire.outgoing import Outgoing
from tests.support.memory import event, outcome, topology_text
from tests.support.programs import eventually


def states(site):
    return {row["wiring"]: row["state"] for row in site.json("wiring", "list")[0]}


def echo(root):
    return event("t", int(root.record.value), root)


def test_loops_over_all_partitions_and_two_workers_trip_one_wiring(deploy):
    site = deploy(topology_text(loops=24))
    workers = [site.worker("one").ready(), site.worker("two").ready()]
    roots = site.ask_all("start", (event(data=n, key=f"k{n}") for n in range(24)))
    assert {EventId.parse(root.verdict.root).partition for root in roots} == {0, 1, 2, 3}

    site.ask_all("a", map(echo, roots[:23]))
    site.ask_all("b", map(echo, roots[:5]))
    eventually(lambda: sum(alarm.count for alarm in site.alarms("loop")) == 28)
    assert set(states(site).values()) == {"running"}
    for worker in workers:
        assert 'reason="loop"' in worker.get("/metrics").text

    # The count so far survives the loss of every disk, and so does the trip.
    for worker, disk in zip(workers, ("one", "two"), strict=True):
        worker.stop()
        shutil.rmtree(site.folder / disk)
    worker = site.worker("three").ready()
    site.ask_all("a", [echo(roots[23])])
    (trip,) = eventually(lambda: site.alarms("trip"))
    assert (trip.wiring, trip.owner, trip.severity) == ("a", "team-a", "critical")
    assert states(site) == {"start": "running", "a": "tripped", "b": "running"}
    worker.stop()
    shutil.rmtree(site.folder / "three")
    worker = site.worker("four").ready()
    assert 'lockgroove_wiring_stopped{owner="team-a",wiring="a"} 1.0' in worker.get("/metrics").text

    def fresh(wiring):
        events = (event("t", {"n": n}, root, id=f"{n}") for n, root in enumerate(roots))
        return site.ask_all(wiring, events)

    parked = [*fresh("a"), *site.ask_all("a", [echo(roots[0])])]
    assert set(map(outcome, parked)) == {"suppressed-loop:kill-switch"}
    assert set(map(outcome, fresh("b"))) == {"delivered"}

    before = len(site.verdicts())
    resume = ("wiring", "resume", "a", "--release", "--by", "on-call", "--reason", "fixed")
    assert site.json(*resume)[0]["released"] == 25
    assert site.json(*resume)[0]["released"] == 0
    group = site.names.of("release.a")  # Even with its place forgotten, nothing is judged twice.
    site.cluster.admin.delete_consumer_groups([group])[group].result()
    site.cli(*resume)
    assert set(map(outcome, site.ask_all("a", (event("last", 0, one) for one in roots)))) <= {
        "delivered",
        "suppressed-loop:loop",
    }
    site.verdicts(before + 25 + 24)
    released = [one for one in site.final_verdicts() if one.verdict.released_from]
    assert Counter((one.verdict.released_from, one.record.value) for one in released) == Counter(
        (one.verdict.event, one.record.value) for one in parked
    )
    assert Counter(map(outcome, released)) == {"delivered": 24, "suppressed-loop:loop": 1}
    history = site.json("wiring", "list", "--history")[0]
    assert [(one["state"], one["by"], one["reason"]) for one in history] == [
        ("tripped", "kill switch", "24 loops within 10m"),
        ("running", "on-call", "fixed"),
    ]


def test_ten_thousand_loops_make_one_alarm(deploy):
    site = deploy(topology_text())
    site.worker().ready()
    root = site.emit("start", data=0)
    child = site.emit("a", root, 1)
    site.send_all("b", [event("t", 0, child)] * 10_000)
    eventually(lambda: [alarm.count for alarm in site.alarms()] == [10_000])
    (alarm,) = site.alarms()
    assert (alarm.wiring, alarm.owner, alarm.cycle) == ("b", "team-b", ("a", "b"))
    assert alarm.command == f"lockgroove why {alarm.event}"
    assert len(site.read("suppressed-loop")) == 10_000
    assert "10,000 times" in site.cli("tail", "alarms").stdout


def test_a_page_gets_through_everything(deploy):
    site = deploy(topology_text("[budget]\nevents = 2\n[types.page]\nmust_deliver = true"))
    site.worker().ready()
    root = site.emit("start", data=1, type="page")
    pages = [site.emit("a", root, 1, "page"), site.emit("a", root, 2, "page")]
    site.cli("wiring", "stop", "b")
    pages += [site.emit("b", root, 3, "page"), site.emit("a", "forged", 4, "page")]
    pages += site.ask_all("start", [Outgoing(None, b'{"cut', [("ce_type", b"page")])])
    reasons = ["loop", "events", "kill-switch", "bad-token", "bad-json"]
    assert list(map(outcome, pages)) == [f"delivered:{reason}" for reason in reasons]
    assert [page.verdict.coalesced for page in pages] == [True, False, False, False, False]
    expected = {"loop", "events", "bad-token", "bad-json"}
    eventually(lambda: {one.reason for one in site.alarms() if one.waived_by} == expected)


def test_a_planted_address_stays_in_the_records_that_carry_it(deploy):
    address = "planted.person@example.org"
    extra = "[budget]\ndepth = 4\nrate = { events = 2, per = '1s' }"
    limited = 'subject_limit = { events = 1, per = "1h" }'
    site = deploy(topology_text(extra, start=limited, b='consumes = ["crash"]', loops=1))
    worker = site.worker().ready()
    handlers = site.handlers(
        "@app.handler('b', retries=0)\ndef b(event, call): raise KeyError(event.data)"
    ).ready()

    @cache
    def data(lap):
        return {"to": address, "seen": {address: datetime.now(UTC).isoformat()}}

    about = {"subject": address, "id": address, "source": address, "key": address}
    chain = [site.emit("start", None, data(0), **about)]
    for lap in range(1, 6):
        chain.append(site.emit("a", chain[-1], data(lap), **about))
    assert outcome(chain[-1]) == "budget-exhausted:depth"
    assert outcome(site.emit("start", None, data(7), **about)) == "budget-exhausted:subject-limit"
    site.ask_all("start", [Outgoing(None, f'{{"{address}": '.encode(), [("ce_type", b"t")])])
    site.emit("a", chain[1], data(0), **about)
    site.send_all("start", [event("crash", address)])
    wanted = {"depth", "subject-limit", "bad-json", "loop", "kill-switch", "handler-failed"}
    eventually(lambda: {alarm.reason for alarm in site.alarms()} >= wanted)

    (spent,) = (one for one in site.alarms("exhaustion") if one.reason == "depth")
    assert spent.convergence.ignore == '[types."t"]\nignore = ["seen.*"]'
    told = site.cli("tail", "budget-exhausted", "--wiring", "a").stdout
    assert "probably a loop in disguise" in told
    assert "Spent by start 1 event; a 4 events." in told

    places = {"metrics": worker.get("/metrics").content}
    worker.stop()
    places |= {"logs": (worker.log + handlers.log).encode()}
    for suffix in (
        "alarms",
        "signals",
        "judge-changelog",
        "watch-changelog",
        "control",
        "positions",
    ):
        records = [(one.key(), one.value(), one.headers()) for one in site.read(suffix)]
        assert records
        places[suffix] = repr(records).encode()
    places |= {file: file.read_bytes() for file in site.folder.glob("disk/**/*.sst")}
    assert len(places) > 8
    assert [place for place, content in places.items() if b"planted.person" in content] == []
    assert b"planted.person" in repr([one.value() for one in site.read("journal")]).encode()
