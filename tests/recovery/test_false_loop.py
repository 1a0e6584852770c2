"""Day two on a real broker: a false loop is undone, and a stopped wiring is renamed."""

import json
import re
import shlex

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.grants import APPROVERS, KEY
from tests.support.guarded import baggage, read
from tests.support.memory import event, outcome, topology_text
from tests.support.programs import eventually, lockgroove
from tests.support.topics import create_topic

RETRY_CHAIN = f"""
name = "test"
partitions = 3
kill_switch.loops = 5
budget.events = 3
{APPROVERS}
[wirings.shop]
kind = "source"
owner = "shop-team"

[wirings.billing]
kind = "handler"
owner = "billing-team"

[wirings.redeliver]
kind = "handler"
owner = "platform"
topic = "$NAME-orders"
deliver_to = "$NAME-orders.guarded"
type = "order.placed"
token_header = "baggage"
"""
LAST_YEAR = 1_700_000_000_000
SIGNED = ("--key", "key", "--reason", "it is a retry")


class RetryChain:
    """order.placed, order.retry, and order.placed again from a service that counts its tries."""

    def __init__(self, site, orders):
        self.site, self.topic = site, site.topology.wirings["redeliver"].deliver_to
        create_topic(site, site.topology.raw_topic("redeliver"), 3, {"retention.ms": "-1"})
        key = KEY.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
        (site.folder / "key").write_bytes(key)
        self.worker = site.worker().ready()
        placed = (event("order.placed", {"order": n}, key=f"{n}") for n in range(orders))
        roots = site.ask_all("shop", placed)
        retries = site.ask_all("billing", (event("order.retry", order(r), r) for r in roots))
        self.retries = {json.loads(one.record.value): one for one in retries}

    def retry(self, numbers):
        before = len(self.site.verdicts())
        for n in numbers:
            headers = [*own_headers(n), *baggage(self.retries[n].token)]
            record = b"%d" % n, b'{"order": %d }' % n, headers
            self.site.send_all("redeliver", [record], partition=n % 3, timestamp=LAST_YEAR + n)
        return self.site.verdicts(before + len(numbers))[before:]

    def delivered(self):
        def whole(one):
            ours = ("ce_lineage", "baggage")
            theirs = [header for header in one.headers() if not header[0].startswith(ours)]
            return one.timestamp()[1], one.partition(), one.key(), one.value(), theirs

        return sorted(map(whole, read(self.site, self.topic)))


def order(judged):
    return json.loads(judged.record.value)["order"]


def own_headers(number):
    return [("x-tries", b"2"), ("x-order", b"%d" % number), ("x-raw", b"\xff")]


def as_sent(numbers):
    return [
        (LAST_YEAR + n, n % 3, b"%d" % n, b'{"order": %d }' % n, own_headers(n)) for n in numbers
    ]


def test_a_false_loop_is_diagnosed_fixed_and_released_with_each_event_once_and_whole(deploy):
    site = deploy(RETRY_CHAIN)
    chain = RetryChain(site, 20)
    cut = chain.retry(range(5))
    (trip,) = eventually(lambda: site.alarms("trip"))
    parked = chain.retry(range(5, 20))
    assert {one.verdict.reason for one in parked} == {"kill-switch"}

    assert site.json("why", trip.event)[0]["reason"] == "loop"
    assert [(one["name"], one["settings"]) for one in site.json("suggest")[0]["suggestions"]] == [
        ("redeliver", {"rule": "relay"}),
        ("order.retry", {"repeats": 10}),
    ]
    unfixed = site.cli("wiring", "resume", "redeliver", "--dry-run").stdout
    assert "15 events: suppressed-loop (loop)" in unfixed

    site.write(RETRY_CHAIN + '[types."order.retry"]\nrepeats = 5')
    (tried,) = site.json("replay", "--what-if", site.file)
    site.cli("apply")
    spent = [site.emit("billing", chain.retries[0], n, "noise") for n in range(2)][-1]
    assert outcome(spent) == "budget-exhausted:events"
    dry_run = ("recover", "release", "redeliver", "--since", "1h", "--dry-run")
    assert "First: lockgroove wiring resume redeliver" in site.cli(*dry_run).stdout
    (resumed,) = site.json("wiring", "resume", "redeliver", "--release")
    assert resumed["outcomes"] == {"delivered": 15}
    assert [one | {"event": None} for one in resumed["events"]] == tried["parked"]

    (planned,) = site.json(*dry_run)
    assert (planned["outcomes"], planned["already_released"]) == (
        {"delivered": 4, "budget-exhausted": 1},
        15,
    )
    assert chain.delivered() == as_sent(range(5, 20))
    command = planned["command"].split()[1:-4]
    site.cli(*command, *SIGNED, "--out", "grant.json")
    (done,) = site.json("recover", "submit", "grant.json", status=1)
    assert [one | {"event": None} for one in done["events"]] == planned["events"]
    assert "covers no event" in site.cli(*command, *SIGNED).stdout
    assert chain.delivered() == as_sent(range(1, 20))

    marks = {one["event"]: one["released_verdict"] for one in site.json("recover", "list")[0]}
    assert sorted(marks[one.verdict.event] for one in (*cut, *parked)) == [
        "budget-exhausted (events)",
        *["delivered"] * 19,
    ]
    assert marks[spent.verdict.event] is None
    assert "suppressed events of redeliver" in site.cli("recover", "status", "grant.json").stdout
    site.cli("recover", "revoke", done["grant"])
    assert "revoked" in site.cli("recover", "submit", "grant.json", status=1).stderr
    assert site.json("replay")[0]["mismatches"] == 0


def test_a_grant_for_one_event_keeps_its_headers_its_partition_and_its_timestamp(deploy):
    site = deploy(RETRY_CHAIN)
    chain = RetryChain(site, 3)
    (cut,) = chain.retry([2])
    site.cli("recover", "grant", cut.verdict.event, "--release", *SIGNED, "--out", "one.json")
    assert "and is delivered" in site.cli("recover", "submit", "one.json").stdout
    ((*record, headers),), ((*sent, own),) = chain.delivered(), as_sent([2])
    assert (record, headers[-3:]) == (sent, own)

    chain.worker.stop()
    bulk = ("recover", "release", "redeliver", "--since", "1h", *SIGNED, "--timeout", "0.1")
    assert "nothing was released" in site.cli(*bulk, status=1).stderr


def test_each_printed_command_works_as_pasted_where_only_options_name_the_deployment(deploy):
    site = deploy(RETRY_CHAIN)
    chain = RetryChain(site, 6)
    first, *_ = chain.retry(range(5))
    eventually(lambda: site.alarms("trip"))
    chain.retry([5])
    file = site.file.rename(site.folder / "the shop.toml")
    scope = "--topology", str(file), "--bootstrap", site.cluster.bootstrap

    def run(*arguments):
        """Returns each command that it printed, by its first two words."""
        said = lockgroove(*arguments, cwd=site.folder).stdout
        printed = [shlex.split(one) for one in re.findall(r"(?m)(?:: |^ +)lockgroove (.*)$", said)]
        return {" ".join(words[:2]): words for words in printed}

    planned = run("recover", "release", "redeliver", "--since", "1h", "--dry-run", *scope)
    foreseen = run("wiring", "resume", "redeliver", "--dry-run", *scope)
    for command in foreseen.values():
        run(*command)
    assert sorted(one.split()[0] for one in foreseen) == ["recover", "why"]
    run(*run(*planned["wiring resume"])["recover release"])

    one = run("recover", "grant", first.verdict.event, "--release", *SIGNED, "--out", "1", *scope)
    run(*run(*one["recover submit"])["recover status"])
    rest = run(*planned["recover release"][:-4], *SIGNED, "--out", "2")
    run(*rest["recover submit"])
    eventually(lambda: len(chain.delivered()) == 6, "the five that were cut, and the parked one")
    run(*run("suggest", "--out", "fixed.toml", *scope)["apply fixed.toml"], "--dry-run")


HANDLER = """
@app.handler("{name}", consumes=["t"])
def copy(event, call):
    call.emit("copied", event.data)
"""


def test_a_stopped_wiring_is_renamed_with_its_switch_its_backlog_and_its_parked_events(deploy):
    site = deploy(topology_text(a='cooldown = "1ms"'))
    site.worker().ready()
    old = site.handlers(HANDLER.format(name="a")).ready()
    root, _ = site.emit_answered("start", 1, "t")
    site.cli("wiring", "stop", "a")
    old.wait_for("paused")
    site.emit("start", data=2)
    assert site.emit("a", root, "late", "note").verdict.parked

    text = topology_text(a='cooldown = "1ms"').replace("[wirings.a]", "[wirings.c]")
    site.write(text)
    assert "is stopped and has 1 parked event" in site.cli("apply", status=1).stderr
    site.cli("apply", "--abandon", "a", "--dry-run")
    site.write(text.replace("[wirings.c]", '[wirings.c]\nrenamed_from = "a"'))
    assert [one["key"] for one in site.json("apply")[0]["changes"]] == ["wirings.c.renamed_from"]
    assert (old.ended(), "the wiring a is now c" in old.log) == (1, True)
    site.handlers(HANDLER.format(name="c")).wait_for("paused")

    assert site.json("wiring", "resume", "c", "--release")[0]["outcomes"] == {"delivered": 1}
    made = [one for one in site.verdicts(6) if one.verdict.depth and one.token]
    assert sorted((one.verdict.wiring, one.record.value) for one in made) == [
        ("a", b"1"),
        ("c", b'"late"'),
        ("c", b"2"),
    ]
    site.producer.produce(site.names.of("raw.a"), b"3", headers=event("note", 3, root).headers)
    assert (site.verdicts(7)[-1].verdict.wiring, site.verdicts()[-1].record.value) == ("c", b"3")
    assert len(site.json("tail", "suppressed-loop", "--wiring", "c")) == 1
    assert site.names.loop("c") not in site.cluster.partition_counts()
