"""The places in docs/operating.md are all that hold a payload, and its steps erase it there."""

import json
import re
import subprocess
import textwrap
from base64 import b64encode

import fastavro
from confluent_kafka import TopicPartition

from lockgroove.kafka.reader import Reader
from lockgroove.recovery import Recovery
from tests.support.grants import APPROVERS, grant_for
from tests.support.memory import event, outcome, topology_text
from tests.support.programs import ROOT, eventually
from tests.support.topics import create_topic

MARKER = "zq7-customer-Xw93k"
PAGE = (ROOT / "docs" / "operating.md").read_text().partition("## Bounding and erasing")[2]
WIRINGS = """
[budget]
tokens = 100
[account_budget]
events = 1000
per = "1h"
[wirings.hook]
kind = "source"
owner = "o"
join_wait = "10ms"
echoes = [{ of = "write", type = "hook", match = { who = "who" } }]
[wirings.old]
kind = "source"
owner = "o"
topic = "$NAME-old"
deliver_to = "$NAME-old.guarded"
"""
HANDLER = """
@app.handler("a", consumes=["ask"], retries=0)
def answer(event, call):
    if event.data["fails"]:
        raise ValueError(event.data["who"])
    call.emit("answer", event.data)
"""


def theirs(type="t", cause=None, number=0, fails=False, **attributes):
    """An event with the marker in its payload, subject, key, id and a header."""
    named = {"subject": f"{MARKER}/{type}", "id": f"{MARKER}/{type}/{number}", "note": MARKER}
    data = {"who": MARKER, "n": number, "fails": fails}
    return event(type, data, cause, key=MARKER, **named, **attributes)


def has_marker(data):
    """As it is, or in Base64 at any of its three alignments."""
    text = MARKER.encode()
    forms = [text, *(b64encode(text[skip:])[:16] for skip in range(3))]
    return any(form in data for form in forms)


def topics_with_marker(site):
    topics = [one for one in site.cluster.partition_counts() if one.startswith(site.names.prefix)]
    with Reader(site.cluster, site.names.readers, seeks=True) as reader:
        return {
            one.topic().removeprefix(site.names.prefix)
            for one in reader.read(site.cluster.start_offsets(site.cluster.partitions(*topics)))
            if has_marker(repr((one.key(), one.value(), one.headers())).encode())
        }


def files_with_marker(site, folder):
    def content(file):
        if file.suffix != ".avro":
            return file.read_bytes()
        with file.open("rb") as opened:
            return repr(list(fastavro.reader(opened))).encode()

    found = (file for file in folder.rglob("*") if file.is_file() and has_marker(content(file)))
    return {file.relative_to(site.folder).parts[0] for file in found}


def documented_offsets(site):
    """Runs the page's own script. The client stands in for Kafka's tool, in its format."""
    script = textwrap.dedent(re.search(r"(?s)```sh\n( +kinds=.*?) *```", PAGE)[1])
    ours = [one for one in site.cluster.partition_counts() if one.startswith(site.names.prefix)]
    ends = site.cluster.end_offsets(site.cluster.partitions(*ours))
    (site.folder / "ends").write_text("".join(f"{t}:{p}:{end}\n" for (t, p), end in ends.items()))
    script = script.replace("kafka-get-offsets.sh", "offsets").replace("acme", site.names.prefix)
    tool = 'offsets() { grep -E "^$4:" ends; }\n'
    subprocess.run(["sh", "-ec", tool + script], cwd=site.folder, check=True)
    listed = json.loads((site.folder / "erase.json").read_text())["partitions"]
    return {(one["topic"], one["partition"]): one["offset"] for one in listed}


def is_drained(site):
    (found,) = site.json("status", status=None)
    behind = [found["lag"]["records"], *(one["behind"] for one in found["handlers"])]
    return not any([*behind, found["attempts"], found["stopped"], found["paused"]])


def test_the_listed_places_are_all_and_the_steps_erase_them(deploy, tmp_path):
    settings = {"start": 'account_from = "who"', "a": 'cooldown = "1h"', "b": "ordered = true"}
    site = deploy(topology_text(APPROVERS + WIRINGS, partitions=2, **settings))
    adopted = site.topology.raw_topic("old")
    create_topic(site, adopted)
    site.send_all("old", [theirs("history")])
    programs = [site.worker().ready(), site.handlers(HANDLER).ready()]
    site.cli("backfill", "old", "--since", "1h", "--dry-run")
    site.cli("backfill", "old", "--since", "1h")
    site.verdicts(1)

    def send(wiring, *arguments, **options):
        return site.ask_all(wiring, [theirs(*arguments, **options)])[0]

    root, spent = send("start", "root"), send("start", "spends")
    homes = site.ask_all("old", [theirs("new", number=1)])
    write = send("b", "write", root)
    assert send("hook", "hook").verdict.cause == write.verdict.event
    # An ordered partition's records go through the outbox once they have two homes.
    homes += site.ask_all("hook", [event(key=f"{key}") for key in range(8)])
    site.ask_all("b", [theirs("step", one, n) for n, one in enumerate(homes)], partition=0)
    echo = site.emit("b", write, json.loads(root.record.value), "root", subject=root.record.subject)
    assert outcome(echo) == "suppressed-loop:loop"
    site.cli("wiring", "stop", "old")
    assert outcome(send("old", "parked")) == "suppressed-loop:kill-switch"
    before = len(site.verdicts())
    site.cli("wiring", "resume", "old", "--release")
    site.verdicts(before + 1)
    refused = send("b", "costly", spent, spenttokens=101)
    assert outcome(refused) == "budget-exhausted:tokens"
    before = len(site.verdicts())
    site.send_all(
        "start", [theirs("ask", fails=True), event("ask", {"who": MARKER, "fails": False})]
    )
    assert "rejected:handler-failed" in map(outcome, site.verdicts(before + 4))
    grant = grant_for(refused, artifact=json.dumps(MARKER).encode())
    with Recovery(site.file, bootstrap=site.cluster.bootstrap) as recovery:
        assert recovery.submit(grant).ok
    (site.folder / "grant.json").write_text(grant.to_json())
    site.cli("recover", "revoke", grant.id, "--reason", "erasing")
    site.cli("recover", "show", refused.verdict.event, "--out", "out", "--export", "refusal.json")
    site.cli("why", refused.verdict.event)
    eventually(lambda: is_drained(site) and site.alarms("exhaustion") and site.alarms("loop"))
    site.cli("journal", "export", "export")

    listed = set(re.findall(r"`acme(\.[\w.-]+)`", PAGE.partition("| File |")[0]))
    found = topics_with_marker(site)
    kinds = {re.sub(r"^(\.raw|\.backfill)\..*", r"\1.WIRING", one) for one in found}
    assert kinds == listed | {"-old", "-old.guarded"}
    assert MARKER not in programs[0].get("/metrics").text

    ends = documented_offsets(site)
    ends |= site.cluster.end_offsets(site.cluster.partitions(adopted, f"{adopted}.guarded"))
    assert is_drained(site)
    doomed = [TopicPartition(*at, end) for at, end in ends.items()]
    for done in site.cluster.admin.delete_records(doomed).values():
        done.result()
    assert topics_with_marker(site) == set()

    # The index still ties the subject to its events, for someone with no secret.
    asks = "why", f"{MARKER}/root"
    secret = site.environment.pop("LOCKGROOVE_SECRET")
    assert root.verdict.event in site.cli(*asks).stdout
    script = re.search(r"(?s)```sh\n( +rm .*?) *```", PAGE)[1]
    subprocess.run(["sh", "-ec", script], env=site.environment, check=True)
    assert root.verdict.event not in site.cli(*asks, status=1).stdout
    site.environment["LOCKGROOVE_SECRET"] = secret
    assert site.json("status", status=None)[0]["lost"] == [], "all of it had been read"

    def goes_on(number):
        assert outcome(site.emit("b", spent, number)) == "budget-exhausted:tokens"
        assert site.emit("b", root, number).verdict.root == root.verdict.root
        data = {"who": "another", "fails": False}
        assert site.emit_answered("start", data, "ask")[1].record.type == "answer"
        assert outcome(site.emit("old", data=number)) == outcome(site.emit("hook")) == "delivered"

    goes_on(1)
    for program in programs:
        program.stop()
    site.worker("an empty disk").ready()
    site.handlers(HANDLER).ready()
    goes_on(2)
    assert site.json("status", status=3)[0]["paused"] == []
    assert topics_with_marker(site) == set()
    # The state in the stopped worker's folder is a copy of the changelogs, which were searched.
    assert list((tmp_path / "index").glob("*.sqlite"))
    assert files_with_marker(site, tmp_path) == {"export", "grant.json", "out", "refusal.json"}
