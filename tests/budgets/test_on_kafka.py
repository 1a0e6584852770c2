"""Budgets with real workers and replicas. Spending is counted from the handlers' own files."""

import json
import time
from collections import Counter

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from lockgroove.recovery import Recovery
from tests.support.grants import APPROVERS, KEY
from tests.support.memory import event
from tests.support.programs import eventually
from tests.support.research import research_topology

PLANNER = """
import asyncio, json, os, random, time

def log(*what):
    with open(os.environ["CALLS"], "a") as calls:
        print(json.dumps(what), file=calls)

@app.handler("a")
def plan(event, call):
    for number in range(event.data["tasks"]):
        call.emit("task", number, key=f"{event.subject}/{number}")
"""
RESEARCHER = (
    PLANNER
    + """
@app.handler("b", concurrency=8, retries=10)
async def research(event, call):
    for step in range(2):
        if step:
            await call.reserve(tokens=40)
        tokens = random.randint(20, 40)
        log("spent", event.subject, tokens)
        await asyncio.sleep(0.15)
        call.spend(tokens=tokens)
    call.emit("finding", event.data)

@app.on_exhausted("start")
def tell(exhaustion):
    log("told", exhaustion.root_event.subject, exhaustion.reason)
"""
)


def start(site, source):
    (site.folder / "calls").touch()
    return site.handlers(source, CALLS=str(site.folder / "calls"))


def logged(site, kind):
    lines = map(json.loads, (site.folder / "calls").read_text().splitlines())
    return [line[1:] for line in lines if line[0] == kind]


def spent(site):
    totals = Counter()
    for subject, tokens in logged(site, "spent"):
        totals[subject.partition("/")[0]] += tokens
    return totals


def question(subject, tasks, customer=None):
    return event("question", {"tasks": tasks, "customer": customer or subject}, subject=subject)


def ends(site, prefix):
    """The verdicts that end a researcher's call, one for each task."""
    found = (one for one in site.verdicts() if one.verdict.wiring == "b")
    return {one.verdict.cause: one for one in found if one.record.subject.startswith(prefix)}


def test_a_fan_out_and_an_account_keep_within_their_budgets_through_kills(deploy):
    budgets = "[budget]\ntokens = 6000\n[account_budget]\ntokens = 7000\nper = '1h'"
    topology = research_topology(
        budgets, b="reserve = { tokens = 40 }", start='account_from = "customer"'
    )
    site = deploy(topology)
    workers = [site.worker("one").ready(), site.worker("two")]
    replicas = [start(site, RESEARCHER) for _ in range(2)]
    for process in (*workers, *replicas):
        process.ready()

    site.send_all("start", [question("calm", 200)])
    eventually(lambda: len(ends(site, "calm")) == 200)
    assert 5400 <= spent(site)["calm"] <= 6000
    eventually(lambda: logged(site, "told"))
    assert logged(site, "told") == [["calm", "tokens"]]

    big = [question(f"big/{number}", 2, "big") for number in range(100)]
    site.send_all("start", [*big, question("small", 10)])
    eventually(lambda: (len(ends(site, "big")), len(ends(site, "small"))) == (200, 10))
    assert 6300 <= spent(site)["big"] <= 7000
    assert {one.verdict.reason for one in ends(site, "big").values()} == {None, "account"}
    assert {one.verdict.reason for one in ends(site, "small").values()} == {None}

    site.send_all("start", [question("rough", 200)])
    eventually(lambda: spent(site)["rough"] > 500)
    replicas[0].kill()
    start(site, RESEARCHER)
    eventually(lambda: spent(site)["rough"] > 1500)
    for worker, disk in zip(workers, ("one", "two"), strict=True):
        worker.kill()
        site.worker(disk)
    replicas[1].kill()
    eventually(lambda: len(ends(site, "rough")) == 200, patience=180)
    charged = max(int(one.verdict.spent.total_tokens) for one in ends(site, "rough").values())
    assert spent(site)["rough"] <= charged <= 6000
    assert "tokens" in {one.verdict.reason for one in ends(site, "rough").values()}
    (replayed,) = site.json("replay")
    assert (replayed["mismatches"], replayed["answers"] > 600) == (0, True)


POISONED = (
    PLANNER
    + """
@app.handler("b", retries=1)
def research(event, call):
    log("called", event.subject, call.tries)
    if event.subject == "poison" and not event.grant:
        call.spend(tokens=3000)
        os._exit(1)
    call.spend(tokens=4000)
    call.emit("finding", event.data)
"""
)


def test_tries_outlive_their_process_and_a_grant_recovers_the_calls(deploy):
    budget = f"{APPROVERS}[budget]\ntokens = 10000"
    site = deploy(research_topology(budget, b="reserve = { tokens = 4000 }", partitions=1))
    key = KEY.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    (site.folder / "key").write_bytes(key)
    site.worker().ready()
    site.send_all("start", [question("poison", 1)])
    for _ in range(2):
        assert start(site, POISONED).ended() == 1
    replica = start(site, POISONED)
    (skipped,) = eventually(lambda: ends(site, "poison")).values()
    assert logged(site, "called") == [["poison", 1], ["poison", 2]]
    assert (skipped.verdict.reason, skipped.verdict.spent.total_tokens) == ("tokens", "8000")

    def grant(judged, *options):
        options += "--key", "key", "--reason", "mended", "--out", judged.record.subject
        said = site.cli("recover", "grant", judged.verdict.event, *options).stdout
        site.cli("recover", "submit", judged.record.subject)
        return said

    def states(name):
        return [one["state"] for one in site.json("recover", "status", name)[0]]

    grant(skipped)
    eventually(lambda: states("poison") == ["accepted"])

    site.send_all("start", [question("wide", 5)])
    eventually(lambda: len(ends(site, "wide")) == 5)
    first = next(one for one in ends(site, "wide").values() if one.verdict.reason)
    assert "was not made" in site.cli("why", first.verdict.event).stdout
    by_root = first.verdict.root, "--whole-lineage", "--key", "key", "--reason", "x", "--out", "x"
    assert "3 attempts" in site.cli("recover", "grant", *by_root[:-1], "all").stdout
    assert "by handler: b 3." in site.cli("recover", "grant", *by_root, "--calls-only").stdout
    assert "3 attempts" in grant(first, "--whole-lineage", "--allow-tokens", "12000")
    eventually(lambda: states("wide") == ["accepted"] * 3)
    assert "since this was signed" in site.cli("recover", "submit", "x", status=1).stderr
    again = site.cli("recover", "grant", first.verdict.event, *by_root[1:], status=1)
    assert "no refusal left" in again.stderr
    with Recovery(site.file, bootstrap=site.cluster.bootstrap) as recovery:
        assert recovery.outstanding(first.verdict.root) == []

    cancel = "cancel", first.verdict.event, "--reason", "enough", "--by", "sre"
    assert [site.json(*cancel)[0]["changed"] for _ in range(2)] == [True, False]
    assert "cancelled by sre: enough" in site.cli("why", first.verdict.root).stdout
    replica.stop()
    site.cli("journal", "export", "exported")
    (replayed,) = site.json("replay", "--from", "exported")
    assert (replayed["mismatches"], replayed["answers"] > 10) == (0, True)


SLOW = """
import json, os, time

@app.handler("b", concurrency=4)
def work(event, call):
    with open(os.environ["CALLS"], "a") as calls:
        print(json.dumps([event.type, event.subject, os.getpid()]), file=calls)
    while event.subject.startswith("slow") and not os.path.exists(os.environ["CALLS"] + ".end"):
        time.sleep(0.05)
    call.emit("finding")

run = app.run
app.run = lambda: run(grace="1s")
"""


def test_a_rebalance_waits_for_a_long_call_and_holds_up_no_page(deploy):
    site = deploy(research_topology(partitions=2))
    site.worker().ready()
    first = start(site, SLOW).ready()
    # These keys are in different partitions, so a running call's partition must move.
    site.send_all("start", [event("task", key=key, subject=f"slow/{key}") for key in "ad"])
    eventually(lambda: len(logged(site, "task")) == 2)
    assert len({one.partition() for one in site.read("delivered")}) == 2
    second = start(site, SLOW)
    first.wait_for("waiting for calls to end")
    site.send_all("start", [event("page", key=key, subject=key) for key in "ad"])
    eventually(lambda: len(logged(site, "page")) == 2)
    time.sleep(5)  # Past the grace, and past the group's session.
    assert len(logged(site, "task")) == 2
    (site.folder / "calls.end").touch()
    second.ready()
    site.send_all("start", [event("task", key=key, subject=key) for key in "ad"])
    eventually(lambda: len(ends(site, "")) == 6)
    assert len(logged(site, "task") + logged(site, "page")) == 6
    assert len({pid for _, pid in logged(site, "task")}) == 2

    (site.folder / "calls.end").unlink()
    site.send_all("start", [event("task", key=key, subject=f"slow again/{key}") for key in "ad"])
    eventually(lambda: len(logged(site, "task")) == 6)
    first.stop()  # It gives up on its call, which would never end.
