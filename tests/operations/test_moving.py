"""The steps in docs/operating.md for moving to more partitions, on real Kafka."""

from collections import Counter

from lockgroove.kafka.reader import Reader
from tests.support.memory import event, outcome, topology_text
from tests.support.programs import eventually
from tests.support.topics import create_topic

HANDLER = """
import os, time

@app.handler("a", consumes=["order"])
def answer(event, call):
    while not os.path.exists(os.environ["GO"]):
        time.sleep(0.02)
    with open(os.environ["CALLS"], "a") as calls:
        print(event.data, file=calls)
    call.emit("invoice", event.data)
"""


def orders(numbers):
    return [event("order", number, key=f"customer-{number % 5}") for number in numbers]


def waiting(site):
    (found,) = site.json("status", status=None)
    return found["lag"]["records"] + sum(one["behind"] for one in found["handlers"])


def unread(site):
    return site.json("status", status=4)[0]["lag"]["records"]


def drain(site):
    eventually(lambda: waiting(site) == 0 == waiting(site), "two looks that find nothing waiting")


def start(site, folder):
    site.environment |= {"CALLS": str(folder / "calls"), "GO": str(folder / "go")}
    return [site.worker().ready(), site.handlers(HANDLER).ready()]


def calls(folder):
    return Counter(map(int, (folder / "calls").read_text().split()))


def test_python_handlers_move_with_no_pause(deploy, tmp_path):
    budget = "[budget]\ntokens = 100"
    old, new = (deploy(topology_text(budget, partitions=count)) for count in (1, 3))
    programs = start(old, tmp_path)
    old.send_all("start", orders(range(30)))
    start(new, tmp_path)
    new.send_all("start", orders(range(30, 60)))
    old.verdicts(30)
    assert eventually(lambda: waiting(old) == 30), "the old handler has a backlog"
    assert "a has not got past: 30" in old.cli("destroy", "--dry-run").stdout
    (tmp_path / "go").touch()
    drain(old)
    drain(new)
    verdicts = [*old.final_verdicts(), *new.final_verdicts()]
    assert set(map(outcome, verdicts)) == {"delivered"}
    said = Counter((one.record.type, int(one.record.value)) for one in verdicts)
    assert said == {(type, number): 1 for type in ("order", "invoice") for number in range(60)}
    assert calls(tmp_path) == Counter(range(60))

    # What does not carry over: a spent budget, a token, and the memory of a resend.
    old.verdicts(60)
    spent = old.emit("start", id="once")
    assert outcome(old.emit("b", spent, 1, spenttokens=101)) == "budget-exhausted:tokens"
    new.verdicts(60)
    assert outcome(new.emit("b", spent, 2)) == "rejected:bad-token"
    again = new.emit("start", spent, id="once")
    assert (outcome(again), again.verdict.depth) == ("delivered", 0)

    for program in programs:
        program.stop()
    assert old.json("destroy", "--yes")[0]["destroyed"]
    assert new.emit_answered("start", 60, "order")[1].record.type == "invoice"


def test_adopted_topics_move_in_a_pause_and_their_consumers_stay_where_they_are(deploy, tmp_path):
    old = deploy(topology_text())
    source, guarded = (f"{old.names.prefix}-orders{end}" for end in ("", ".guarded"))
    wiring = f'topic = "{source}"\ndeliver_to = "{guarded}"\ntype = "order"\n'
    old.write(topology_text(start=f'{wiring}read_from = "start"', partitions=1))
    new = deploy(topology_text(start=wiring, partitions=3))
    (tmp_path / "go").touch()
    create_topic(old, source, 2)
    old.send_all("start", orders(range(10)))
    programs = start(old, tmp_path)
    old.send_all("start", orders(range(10, 30)))

    drain(old)
    for program in programs:
        program.stop()
    start(new, tmp_path)
    assert unread(old) == 0, "nothing was written between the two"
    new.send_all("start", orders(range(30, 60)))
    assert unread(old) == 30, "that check does see a record that the old one has not read"
    (ended,) = old.json("destroy", "--yes")
    assert ended["kept_topics"].keys() == {source, guarded}
    assert not any("lost" in warning for warning in ended["warnings"])

    drain(new)
    with Reader(new.cluster, new.names.readers) as reader:
        sent, delivered = (
            sorted(
                ((one.partition(), one.value()) for one in reader.read_topic(topic)),
                key=lambda record: record[0],
            )
            for topic in (source, guarded)
        )
    assert (len(sent), delivered) == (60, sent), "each once, in its partition, and in order"
    assert calls(tmp_path) == Counter(range(60))
    assert set(map(outcome, new.final_verdicts())) == {"delivered"}
    assert new.json("replay")[0]["mismatches"] == 0
