"""Every kind of alarm, raised on a real broker and followed as its owner would follow it."""

import re
import shlex

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from playwright.sync_api import expect

from lockgroove.core.alarms import messages
from lockgroove.core.model.enums import AlarmKind
from lockgroove.devbroker.java import free_port
from lockgroove.recovery import Recovery
from tests.support.browser import check_looks, chromium, commands, new_page
from tests.support.grants import APPROVERS, KEY, grant_for
from tests.support.memory import event, topology_text
from tests.support.programs import ROOT, eventually
from tests.support.thanks import THANKS
from tests.support.topics import create_topic, delete_topic

TOPOLOGY = f"""{APPROVERS}
[budget]
tokens = 20000
[types.said]
prose = "$"
[wirings.hasty]
kind = "source"
owner = "growth"
budget = {{ rate = {{ events = 1, per = "4m" }} }}
[wirings.adopted]
kind = "source"
owner = "others"
topic = "$NAME-own"
[wirings.echo]
kind = "handler"
owner = "crm-team"
[wirings.agent]
kind = "handler"
owner = "research"
consumes = ["job"]
kill_switch = false
"""
HANDLERS = f"""
THANKS = {THANKS!r}

@app.handler("agent", retries=0)
def agent(event, call):
    if event.data == "overspend":
        call.spend(tokens=14700)
    while event.data == "repeat":
        call.step("tool.call", "the same", subject="search")
    if event.data == "mended":
        call.emit("not.what.was.granted")
    if event.data == "fail":
        raise ValueError

@app.handler("b")
def polite(event, call):
    if event.depth < len(THANKS):
        call.emit("said", THANKS[event.depth])
"""
# Each alarm's kind, wiring and reason; what else its page must say; and what its command must.
EXPECTED = {
    ("loop", "echo", "loop"): ("The same data came back", "the same again"),
    ("loop", "agent", "loop"): ("tool.call", "kept repeating these steps"),
    ("trip", "echo", "kill-switch"): ("The same data came back", "echo is resumed"),
    ("exhaustion", "agent", "tokens"): ("tokens 21,000 of 20,000", "agent 0 events, 14700 tokens"),
    ("exhaustion", "a", "tokens"): ("25,000 of 20,000", "budget-exhausted: tokens"),
    ("exhaustion", "start", "cancelled"): ("cancelled by", "going in circles"),
    ("near-budget", "a", "tokens"): ("tokens 17,000 of 20,000", "past 80%"),
    ("rehash", "b", "nothing-new"): ("said nothing new", "is cancelled"),
    ("pacing", "a", "rate"): ("It was paced until", "paced until"),
    ("rejection", "a", "missing-cause"): ("Reason: missing-cause", "rejected: missing-cause"),
    ("rejection", "agent", "handler-failed"): ("did not finish", "ValueError"),
    ("ignored", "start", "bad-token"): ("This event was delivered", "which was ignored"),
    ("recovery", "agent", "not-accepted"): ("lead approved one attempt by agent", "not-accepted"),
    ("input", "adopted", "topic-missing"): ("Switches", "topic-missing"),
}
CANCELLATION = "exhaustion", "start", "cancelled"


def test_the_table_above_has_every_kind_in_the_manual():
    documented = re.findall(
        r"(?m)^\| `([a-z-]+)` \| (?:info|warning|critical)", (ROOT / "docs/alarms.md").read_text()
    )
    assert set(documented) == set(AlarmKind) == {kind for kind, _, _ in EXPECTED}


def raise_alarms(site):
    root = site.emit("start", data=0)
    site.emit("echo", root, 0)
    site.emit("a", site.emit("hasty"), 1)
    site.emit("a")
    site.emit("start", "not-a-token")
    site.emit("a", site.emit("start", type="draft", data=0), 1, "draft", spenttokens=17000)
    refused = site.emit("a", site.emit("start"), 2, "job", spenttokens=25000)
    site.emit("a", site.emit("start", type="question"), "overspend", "job", spenttokens=6300)
    site.send_all("start", [event("job", "repeat"), event("job", "fail"), event("said", "Done.")])
    grant = grant_for(refused, to="agent")
    with Recovery(site.topology, bootstrap=site.cluster.bootstrap) as recovery:
        assert recovery.submit(grant).ok
    delete_topic(site, site.topology.raw_topic("adopted"))


def alarms_of(site, wanted):
    def all_raised():
        alarms = {(one.kind, one.wiring, one.reason): one for one in site.alarms()}
        return alarms if alarms.keys() >= set(wanted) else None

    return eventually(all_raised, "every alarm")


def follow(site, page, alarm):
    on_its_page, from_its_command = EXPECTED[alarm.kind, alarm.wiring, alarm.reason]
    page.goto(alarm.link)
    shown = page.locator(".alarm").first
    first_words = alarm.summary.partition(" This has happened")[0]
    for said in (first_words, alarm.advice, alarm.command, *messages.findings(alarm)):
        expect(shown).to_contain_text(said.replace("`", ""))
    expect(page.locator("main > :not(.alarm)", has_text=on_its_page).first).to_be_visible()
    expect(page.locator(".finding.delivered")).to_have_count(0)
    assert from_its_command in site.cli(*shlex.split(alarm.command)[1:], status=None).stdout
    if alarm.event and not alarm.command.startswith("lockgroove why"):
        assert f"lockgroove why {alarm.event}" in commands(page) or alarm.kind == "recovery"
        assert first_words in site.cli("why", alarm.event).stdout


def take_next_steps(site, page, alarm):
    """With the words in capitals filled in, they end in a grant that is admitted."""
    filled = {"KEY_FILE": "key", "HANDLER": "agent", "TYPE": "done"}
    private = KEY.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    (site.folder / "key").write_bytes(private)
    (site.folder / "key").chmod(0o600)
    page.goto(alarm.link)
    expect(page.locator(".facts")).to_contain_text(alarm.event)
    for command in commands(page)[1:]:
        said = site.cli(*(filled.get(word, word) for word in shlex.split(command)[1:])).stdout
    assert said.startswith("Admitted")


def test_every_kind_of_alarm_leads_to_what_it_said(deploy):
    address = f"127.0.0.1:{free_port()}"
    top = f'console_url = "http://{address}"'
    site = deploy(topology_text(TOPOLOGY, top=top, b='consumes = ["said"]', loops=1, partitions=2))
    create_topic(site, site.topology.raw_topic("adopted"))
    site.worker().ready()
    site.handlers(HANDLERS)
    site.python("-m", "lockgroove", "console", "--http", address).wait_for("is ready")
    raise_alarms(site)
    alarms = alarms_of(site, EXPECTED.keys() - {CANCELLATION})

    with chromium() as browser, new_page(browser) as page:
        page.goto(f"http://{address}/")
        status = site.json("status", status=None)[0]
        expect(page.locator(".problem code")).to_have_text(
            [one["command"] for one in status["problems"]]
        )
        expect(page.locator(".tiles div", has_text="Workers")).to_have_text("Workers1")
        expect(page.locator("main")).to_contain_text("lockgroove wiring resume echo --release")
        check_looks(page)
        page.click("text=its kill switch tripped")
        expect(page).to_have_url(alarms["trip", "echo", "kill-switch"].link)
        check_looks(page)

        for key in EXPECTED:
            if key != CANCELLATION:
                follow(site, page, alarms[key])
        # The command of the `rehash` alarm has raised this one.
        follow(site, page, alarms_of(site, [CANCELLATION])[CANCELLATION])

        for reason in ("missing-cause", "handler-failed"):
            take_next_steps(
                site, page, next(one for one in alarms.values() if one.reason == reason)
            )
        take_next_steps(site, page, alarms["exhaustion", "a", "tokens"])

        page.goto(alarms["loop", "echo", "loop"].link)
        expect(page.locator("main")).to_contain_text("recover release echo")
        offered = next(one for one in commands(page) if "recover release" in one)
        (planned,) = site.json(*shlex.split(offered)[1:])
        site.cli(*shlex.split(planned["command"].replace("KEY", "key"))[1:])
        page.goto(f"http://{address}/#/recovery")
        expect(page.locator("main")).to_contain_text("the release of the suppressed events of echo")
        expect(page.locator("main")).to_contain_text("It has released 1 event: 1 delivered.")
        assert "It was released as" in site.cli("why", planned["events"][0]["refused"]).stdout

        page.goto(alarms["trip", "echo", "kill-switch"].link)
        expect(page.locator(".alarm").first).to_contain_text("echo was resumed by")

        page.goto(f"http://{address}/#/wirings")  # The link that earlier releases gave.
        expect(page.locator(".alarm")).to_contain_text("does not exist")
        create_topic(site, site.topology.raw_topic("adopted"))
        expect(page.locator(".alarm", has_text="No partition is paused")).to_be_visible()
