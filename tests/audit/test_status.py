"""`status` on real Kafka."""

import json
import os
import shlex
import socket
import sys
from collections import Counter

from confluent_kafka import TopicPartition
from msgspec.structs import replace

from lockgroove.audit.status import monitor as gathering
from lockgroove.audit.status.monitor import StatusMonitor
from lockgroove.audit.status.problems import LagLimits, find_problems
from lockgroove.cli.status import show_status
from lockgroove.core.model.durations import HOUR, MINUTE
from lockgroove.core.model.journal import Tick
from lockgroove.core.model.names import Names
from lockgroove.devbroker.mock import mock_broker
from lockgroove.kafka import lag, outbox
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import verdict_of, wall_clock
from lockgroove.kafka.sender import Sender
from lockgroove.recovery import Recovery
from lockgroove.wire.entries import encode_entry
from lockgroove.wire.records import Output
from tests.support.grants import SPENT_AT_TWO, grant_for
from tests.support.memory import event, topology_text
from tests.support.programs import eventually, lockgroove
from tests.support.site import Process
from tests.support.topics import create_topic, delete_topic
from tests.worker.test_client_settings import ANSWER

LEVELS = {0: "ok", 3: "warning", 4: "critical"}


def status(site, exit_status, *options):
    site.environment.pop("LOCKGROOVE_SECRET", None)
    (found,) = site.json("status", *options, status=exit_status)
    assert found["health"] == LEVELS[exit_status]
    return found


def problems(found):
    return {one["about"]: one["level"] for one in found["problems"]}


def by_wiring(found):
    rows = found["last_hour"]["wirings"]
    return +Counter({(one["wiring"], v): n for one in rows for v, n in one["verdicts"].items()})


def on_record(site):
    return Counter((one.verdict.wiring, one.verdict.verdict) for one in site.final_verdicts())


def delete_records(site, topic):
    ends = [TopicPartition(*at, -1) for at in site.cluster.partitions(topic)]
    for done in site.cluster.admin.delete_records(ends).values():
        done.result()


def check_that_the_worst_day_fits_a_screen(found, capsys):
    """With 200 of everything."""
    pause = {"place": "t partition 0", "trouble": "records-lost", "owner": "o", "command": "c"}
    handler = {"wiring": "a", "processes": 0, "behind": 7, "estimated": False}
    handler |= {"owner": "o", "wait_seconds": 900}
    loss = {"topic": "t", "partition": 0, "first_offset": 0, "last_offset": 9, "handler": "a"}
    worst = found | {name: found[name][:1] * 200 for name in ("stopped", "alarms", "attempts")}
    worst |= {
        "paused": [pause | {"since": found["time"]}] * 200,
        "lost": [loss | {"command": "c"}] * 200,
    }
    worst["handlers"] = [handler, handler | {"processes": 1}] * 100
    worst |= {"workers": [], "unavailable": ["t"] * 200, "lag": found["lag"] | {"records": 10**6}}
    row = found["last_hour"]["wirings"][0]
    worst["last_hour"] = found["last_hour"] | {"wirings": [row] * 200, "estimated": ["delivered"]}
    worst["problems"] = [one._asdict() for one in find_problems(worst, LagLimits())]
    assert len(worst["problems"]) == 9
    capsys.readouterr()
    show_status(worst)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 52
    assert max(map(len, lines)) <= 100
    assert lines[-2].split() == ["(194", "others)", "~0", "388", "194", "0"]
    show_status(worst, everything=True)
    assert len(capsys.readouterr().out.splitlines()) > 5 * 200


def test_kafka_being_away_has_an_exit_status_of_its_own(tmp_path):
    (tmp_path / "topology.toml").write_text(topology_text())
    with socket.socket() as unheard:  # It is bound, so no other test can get the port.
        unheard.bind(("127.0.0.1", 0))
        options = "--bootstrap", f"127.0.0.1:{unheard.getsockname()[1]}", "--json"
        done = lockgroove("status", *options, cwd=tmp_path, status=5)
    assert json.loads(done.stdout)["health"] == "unreachable"
    assert done.stderr.startswith("error: cannot reach Kafka")
    said = lockgroove("status", "--max-wait", "5", cwd=tmp_path, status=2).stderr
    assert "not a duration" in said


def test_the_demos_in_process_cluster_is_counted_and_has_no_false_lag(tmp_path):
    (tmp_path / "topology.toml").write_text(topology_text())
    with mock_broker() as bootstrap:
        environment = os.environ | {
            "LOCKGROOVE_BOOTSTRAP": bootstrap,
            "LOCKGROOVE_SECRET": "s" * 32,
        }
        command = [sys.executable, "-m", "lockgroove", "worker", "--http", "0"]
        worker = Process(command, tmp_path / "log", environment, tmp_path)
        try:
            worker.ready()
            cluster = Cluster(bootstrap)
            Sender(cluster).write([Output("test.raw.start", b"{}")])
            with (
                Controls.of_deployment(cluster, Names("test")) as controls,
                StatusMonitor(controls) as monitor,
            ):
                eventually(lambda: monitor.status()["alarms"])
                found = monitor.status()
        finally:
            worker.kill()
    assert by_wiring(found) == {("start", "rejected"): 1}
    assert (found["workers"], found["lag"]["stages"]) == (None, [])


def test_a_day_of_troubles_shows_and_clears(deploy, monkeypatch, capsys):
    site = deploy(topology_text(SPENT_AT_TWO, loops=1, b='deliver_to = "$NAME-out"'))
    assert "no deployment named" in site.cli("status", status=1).stderr
    worker = site.worker().ready()
    root = site.emit("start", data=0)
    with (
        Controls.of_deployment(site.cluster, site.names) as controls,
        StatusMonitor(controls) as monitor,
        Recovery(site.file, bootstrap=site.cluster.bootstrap) as recovery,
    ):
        eventually(lambda: not monitor.status()["lag"]["records"])
        calm = status(site, 0)
        assert [one["partitions"] for one in calm["workers"]] == [4]
        assert (calm["version"], calm["newest_version"]) == (2, 2)
        assert calm["paused"] == calm["stopped"] == calm["alarms"] == calm["attempts"] == []
        assert by_wiring(calm) == {("start", "delivered"): 1}

        child = site.emit("b", root, 1)  # It nears the budget, and so ends the calm.
        grant = grant_for(site.emit("a", child, 2))
        assert recovery.submit(grant).ok
        eventually(lambda: monitor.status()["alarms"])
        spent = status(site, 3)
        assert problems(spent) == {"alarms": "warning"}
        (attempt,) = spent["attempts"]
        told = [attempt[name] for name in ("grant", "state", "wiring", "to", "approver")]
        assert told == [grant.id, "admitted", "a", "b", "lead"]
        assert "admitted" in site.cli(*attempt["command"].split()[1:]).stdout
        site.cli("recover", "revoke", grant.id, "--reason", "no need")
        assert monitor.status()["attempts"] == []

        site.emit("a", site.emit("start", data=5), 5)
        eventually(lambda: any(one["kind"] == "trip" for one in monitor.status()["alarms"]))
        site.emit("a", root, "parked")
        tripped = status(site, 4)
        assert problems(tripped) == {"stopped": "critical", "alarms": "critical"}
        assert by_wiring(tripped) == by_wiring(monitor.status()) == on_record(site)
        reasons = tripped["last_hour"]["wirings"][0]["reasons"]
        assert reasons == {"events": 1, "loop": 1, "kill-switch": 1}
        (stopped,) = tripped["stopped"]
        scope = ["--topology", str(site.file), "--bootstrap", site.cluster.bootstrap]
        shown = site.cli("status", *scope, status=4).stdout
        assert f"$ {stopped['command']} {shlex.join(scope)}\n" in shown
        assert shown.count("$ lockgroove") == shown.count(shlex.join(scope))
        check_that_the_worst_day_fits_a_screen(tripped | {"attempts": [attempt]}, capsys)
        site.cli(*stopped["command"].split()[1:])
        resumed = status(site, 3)
        assert problems(resumed) == {"alarms": "warning"}, "the trip's alarm has ended"
        assert [one["command"] for one in resumed["alarms"] if one["ended"]] == [""]

        # Events wait for a topic that is missing, and their alarm ends when they have arrived.
        def hold_ups():
            return [
                a["ended"] for a in monitor.status()["alarms"] if a["reason"] == "undeliverable"
            ]

        (out,) = site.topology.destinations()
        delete_topic(site, out)
        eventually(lambda: out not in site.cluster.partition_counts())
        site.send_all("b", [event(data=7, cause=site.emit("start", data=6))])
        eventually(hold_ups)
        assert hold_ups() == [False]
        site.cli("apply")
        eventually(lambda: hold_ups() == [True])
        assert any(site.cluster.end_offsets(site.cluster.partitions(out)).values())
        with monkeypatch.context() as patch:  # If the changelog is too long, it goes by silence.
            patch.setattr(outbox, "MOST_OFFSETS", 0)
            assert hold_ups() == [False]
            patch.setattr(gathering, "wall_clock", lambda: wall_clock() + 4 * MINUTE)
            assert hold_ups() == [True]

        eventually(lambda: not monitor.status()["lag"]["records"])
        worker.stop()
        tick = Output(site.names.journal, encode_entry(Tick(1)), None, 0)
        Sender(site.cluster).write([tick])
        site.cli("wiring", "stop", "b")
        site.cli("wiring", "resume", "b")
        assert monitor.status()["lag"]["records"] == 0, "controls and ticks are no one's work"
        producer = site.cluster.producer(site.names.of("a-transactional-source"))
        for end in [producer.commit_transaction, producer.abort_transaction] * 3:
            producer.begin_transaction()
            producer.produce(site.topology.raw_topic("start"), b"{}", partition=0)
            producer.flush(30)
            end()
        producer.begin_transaction()  # One that is open must not hold the command up.
        producer.produce(site.topology.raw_topic("start"), b"{}", partition=0)
        producer.flush(30)
        behind = status(site, 4, "--max-lag", "2")
        producer.abort_transaction()
        assert problems(behind).items() >= {"workers": "critical", "lag": "warning"}.items()
        stamp = behind["lag"]["stages"][0]
        assert (stamp["records"], stamp["estimated"]) == (3, False), "13 offsets hold 3 records"
        assert stamp["topics"] == {site.topology.raw_topic("start"): 3}
        assert "lag" not in problems(monitor.status())

        monkeypatch.setattr(gathering, "wall_clock", lambda: wall_clock() + 11 * MINUTE)
        later = monitor.status()
        assert problems(later) == {"workers": "critical", "lag": "warning"}
        assert by_wiring(later) == on_record(site)
        monkeypatch.setattr(gathering, "wall_clock", lambda: wall_clock() + HOUR)
        assert not by_wiring(monitor.status())

        delete_records(site, site.topology.raw_topic("start"))
        found = monitor.status()
        assert problems(found)["lost"] == "critical"
        assert [(one["group"], one["partition"]) for one in found["lost"]] == [
            (site.names.stamp, 0)
        ]


def test_a_renamed_wiring_has_one_row_and_its_handler_is_found_with_its_wait_and_loss(
    deploy, monkeypatch
):
    site = deploy(topology_text(partitions=1))
    worker, handler = site.worker().ready(), site.handlers(ANSWER).ready()
    root, _ = site.emit_answered("start", 1, "ask")
    handler.stop()
    renamed = topology_text(partitions=1, a='renamed_from = "a"')
    site.write(renamed.replace("[wirings.a]", "[wirings.c]"))
    site.cli("apply")
    site.emit("c", root, 2)
    found = status(site, 3)
    assert by_wiring(found) == {("start", "delivered"): 1, ("c", "delivered"): 2}
    assert [(one["wiring"], one["processes"]) for one in found["handlers"]] == [("c", 0)]
    worker.stop()
    with (
        Controls.of_deployment(site.cluster, site.names) as controls,
        StatusMonitor(controls) as monitor,
    ):

        def minutes_waited():
            (row,) = monitor.status()["handlers"]
            return row["wait_seconds"] and row["wait_seconds"] // 600 * 10

        def paced(message):
            judged = verdict_of(message)
            due = judged.verdict.time + 40 * MINUTE
            return judged._replace(verdict=replace(judged.verdict, not_before=due))

        monkeypatch.setattr(gathering, "wall_clock", lambda: wall_clock() + HOUR)
        assert minutes_waited() == 60
        hung = monitor.status()
        hung["handlers"][0]["processes"] = 1
        said = [one.summary for one in find_problems(hung, LagLimits()) if one.about == "handlers"]
        assert said == ["an event has waited more than 5m for c"]
        monkeypatch.setattr(lag, "verdict_of", paced)
        assert minutes_waited() == 20
        site.cli("wiring", "stop", "c")
        assert minutes_waited() is None

        delete_records(site, site.names.of("delivered"))
        found = monitor.status()
        assert (found["handlers"][0]["behind"], problems(found)["lost"]) == (0, "critical")
        (loss,) = found["lost"]
        assert (loss["handler"], loss["group"]) == ("c", site.names.handler_group("a"))
    (plan,) = site.json("destroy", "--dry-run")
    assert site.names.handler_group("a") in plan["groups"]
    assert plan["kept_topics"] == plan["kept_groups"] == {}


def test_the_hour_of_a_passthrough_topic_does_not_go_by_producers_times(deploy, monkeypatch):
    text = topology_text(top='delivered_format = "passthrough"', start='topic = "$NAME-in"')
    site = deploy(text)
    create_topic(site, f"{site.names.prefix}-in", 2)
    site.worker().ready()
    old = site.ask_all("start", (event(data=n) for n in range(40)))
    border = max(one.verdict.time for one in old) + 1
    eventually(lambda: wall_clock() > border)
    site.ask_all("start", (event(data=n) for n in range(25)), timestamp=1_000_000)
    assert by_wiring(status(site, 0)) == {("start", "delivered"): 65}
    monkeypatch.setattr(gathering, "wall_clock", lambda: border + HOUR)
    with (
        Controls.of_deployment(site.cluster, site.names) as controls,
        StatusMonitor(controls) as monitor,
    ):
        assert by_wiring(monitor.status()) == {("start", "delivered"): 25}
