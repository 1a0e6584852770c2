"""A deployment that the first release made goes on under this one, on real Kafka."""

import json
import re
from contextlib import ExitStack
from io import BytesIO

import fastavro
import pytest
from msgspec.structs import replace

from lockgroove.core.model.journal import SwitchChange
from lockgroove.core.policy.versions import NEWEST
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import wall_clock
from lockgroove.recovery import Recovery
from lockgroove.wire.entries import encode_control
from tests.support.grants import APPROVERS, grant_for
from tests.support.memory import event, outcome, topology_text
from tests.support.programs import ROOT, eventually, lockgroove
from tests.support.registry import registry
from tests.support.released import released

WIRINGS = """
[budget]
tokens = 100
[wirings.runaway]
kind = "handler"
owner = "o"
[wirings.hook]
kind = "source"
owner = "o"
echoes = [{ of = "write", type = "hook", match = { n = "n" } }]
"""
HANDLER = """
@app.handler("a", consumes=["ping"])
def answer(event, call):
    call.emit("pong", event.data)
"""
REVIEWER = """
@app.handler("b", consumes=["never"])
def review(event, call):
    call.emit("ok")
"""


class Story:
    """Live lineages, a spent budget, a tripped switch and an open grant, all of the old release."""

    def __init__(self, site):
        self.site, self.old = site, released(site.folder)
        self.worker = site.worker("disk", **self.old).ready()
        self.handler = site.handlers(HANDLER, **self.old).ready()
        self.live = site.emit("b", site.emit("start", data="root"), "lap")
        self.spent = site.emit("start", data="spends")
        self.refused = site.emit("b", self.spent, "too much", spenttokens=101)
        assert outcome(site.emit("runaway", self.live, "lap")) == "suppressed-loop:loop"
        eventually(lambda: site.alarms("trip"))
        self.grant = grant_for(self.refused)
        (site.folder / "grant.json").write_text(self.grant.to_json())
        self.old_cli("recover", "submit", "grant.json")

    def old_cli(self, *arguments, **options):
        site = self.site
        return lockgroove(*arguments, env=site.environment | self.old, cwd=site.folder, **options)

    def check(self, phase):
        site = self.site
        child = site.emit("b", self.live, phase)
        assert (child.verdict.root, child.verdict.depth) == (self.live.verdict.root, 2)
        assert outcome(site.emit("b", child, "root")) == "suppressed-loop:loop"
        assert outcome(site.emit("b", self.spent, phase)) == "budget-exhausted:tokens"
        assert outcome(site.emit("runaway", self.live, phase)) == "suppressed-loop:kill-switch"
        write = site.emit("b", self.live, {"n": phase}, "write")
        assert (
            site.emit("hook", data={"n": phase}, type="hook").verdict.cause == write.verdict.event
        )
        with Recovery(site.file, bootstrap=site.cluster.bootstrap) as recovery:
            assert recovery.submit(self.grant).notice.denial == "already-used"

    def check_the_handler(self, data):
        site, before = self.site, len(self.site.verdicts())
        pings = (event("ping", [data, n], key=f"{n}") for n in range(8))
        site.send_all("start", pings)
        assert sum(one.record.type == "pong" for one in site.verdicts(before + 16)[before:]) == 8


@pytest.mark.parametrize("with_registry", [False, True])
def test_a_released_deployment_goes_on_before_and_after_its_upgrade(
    deploy, tmp_path, with_registry
):
    with ExitStack() as stack:
        url = with_registry and stack.enter_context(registry(tmp_path)).url
        top = f'schema_registry = "{url}"' if url else ""
        topology = topology_text(APPROVERS + WIRINGS, top=top, b="kill_switch = false", loops=1)
        site = deploy(topology)
        story = Story(site)
        (found,) = site.json("status", status=4)
        assert (found["version"], found["unavailable"], len(found["attempts"])) == (1, [], 1)
        assert [one["wiring"] for one in found["stopped"]] == ["runaway"]
        assert found["last_hour"]["verdicts"]["delivered"] == 3
        assert site.json("destroy", "--dry-run")[0]["kept_topics"] == {}

        # Both releases at once. A new policy keeps the version, and a raised limit reopens nothing.
        new = site.worker("other disk").ready()
        site.write(topology.replace("tokens = 100", "tokens = 900"))
        assert site.json("apply")[0]["version"] == 1
        story.check("side by side")
        story.check_the_handler("side by side")

        # The old release reads the state that the new one wrote, and then the other way about.
        story.worker.stop()
        story.check("new alone")
        story.check_the_handler("new alone")
        story.worker = site.worker("disk", **story.old).ready()
        new.stop()
        story.check("old again")
        assert json.loads(story.old_cli("replay", "--json").stdout)["mismatches"] == 0
        site.worker("other disk").ready()

        site.write(site.file.read_text().replace("partitions =", "min_version = 2\npartitions ="))
        assert "--upgrade" in site.cli("apply", status=1).stderr
        plan = site.cli("apply", "--upgrade", "--dry-run", "--exit-code", status=3).stdout
        assert "time of its release" in plan
        assert re.search("every worker: 2 running, .*; 1 on an older release", plan)
        assert re.search(r"handler of a \(owner: team-a\): 1 running, .*; 1 on an older", plan)
        assert "stays at version 1" in plan
        assert "older release is still running" in site.cli("apply", "--upgrade", status=1).stderr
        early_client = stack.enter_context(Recovery(site.file, bootstrap=site.cluster.bootstrap))
        assert site.json("apply", "--upgrade", "--yes")[0]["version"] == 2
        assert site.json("apply", "--upgrade")[0]["applied"] is False

        # What was not upgraded stops, and says why.
        for process in (story.worker, story.handler):
            assert process.ended() == 1
            assert "\nerror: " in process.log
        assert "newer release" in story.handler.log
        site.handlers(HANDLER + REVIEWER)
        with Recovery(site.file, bootstrap=site.cluster.bootstrap) as recovery:
            eventually(lambda: recovery.status(story.grant.id)[0].phase == "accepted")
        eventually(lambda: any(one.record.type == "ok" for one in site.verdicts()))
        story.check("upgraded")
        assert early_client.cancel(site.emit("start").verdict.event, reason="r").why == "r"
        story.check_the_handler("upgraded")

        before, resumed = len(site.verdicts()), wall_clock()
        assert site.json("wiring", "resume", "runaway", "--release")[0]["released"] == 4
        for verdict, _, _ in site.verdicts(before + 4)[before:]:
            assert (verdict.verdict, verdict.time >= resumed) == ("delivered", True)
        assert site.json("why", verdict.event)[0]["version"] == 2
        assert site.json("why", story.refused.verdict.event)[0]["version"] == 1

        site.cli("journal", "export", "export")
        for source in ((), ("--from", "export")):
            result = site.json("replay", *source)[0]
            assert (result["mismatches"], result["incomplete"]) == (0, 0)
            assert result["matched"] > len(site.verdicts())
        check_with_only_the_released_schemas(site, skip=5 if url else 10)


def check_with_only_the_released_schemas(site, skip):
    topics = dict.fromkeys(("delivered", "suppressed-loop", "budget-exhausted"), "verdict")
    for topic, name in (topics | {"alarms": "alarm", "recovery": "recovery"}).items():
        schema = json.loads((ROOT / f"tests/formats/v1/schemas/{name}.v1.avsc").read_text())
        values = [BytesIO(message.value()[skip:]) for message in site.read(topic)]
        assert values
        assert all(fastavro.schemaless_reader(one, schema) and not one.read() for one in values)


def test_a_handler_outlasts_a_newer_policy_until_a_key_concerns_it(deploy):
    site = deploy(topology_text())
    worker = site.worker().ready()
    handler = site.handlers(HANDLER).ready()
    site.cli("wiring", "stop", "a")
    handler.wait_for("paused")
    site.emit("start", type="ping")
    worker.stop()

    def apply_with_a_new_key_on(wiring):
        with Controls.of_deployment(site.cluster, site.names) as controls:
            latest = controls.policies[0]
            _, *_, control = controls.broadcast(latest)
            document = json.loads(latest.document) | {"version": 99}
            document["wirings"][wiring]["novelty"] = True
            change = replace(
                latest, number=controls.latest.number + 1, document=json.dumps(document)
            )
            resume = SwitchChange(wiring="a", number=4, stopped=False, time=0, by="", why="")
            controls.amend(
                lambda: [
                    control._replace(value=encode_control(one, NEWEST)) for one in (change, resume)
                ]
            )

    apply_with_a_new_key_on("b")
    eventually(lambda: site.read("raw.a"))
    apply_with_a_new_key_on("a")
    assert handler.ended() == 1
    assert "error: the policy sets wirings.a.novelty" in handler.log
    assert "Traceback" not in handler.log
