"""The console in headless Chromium."""

import os
import random
import re
import shlex
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import combinations
from threading import Event
from urllib.parse import quote

import pytest
import requests
from playwright.sync_api import expect

from lockgroove.audit.console.server import serve
from lockgroove.audit.console.views import Views
from lockgroove.audit.exports import ExportedRecording
from lockgroove.audit.history import History
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.versions import VERSIONS
from tests.audit.test_console_views import OLD, RENAMED
from tests.support.browser import PHONE, check_looks, chromium, commands, new_page
from tests.support.grants import Exhausted
from tests.support.memory import Memory
from tests.support.programs import eventually, lockgroove
from tests.support.recordings import MemoryRecording, exported
from tests.support.research import overspent_in_silence
from tests.support.tries import WireTry

MARKUP = "<img src=x onerror=alert(1)>"
TOKEN = "a-token-of-some-length"


@contextmanager
def console(memory, token=None, payloads=True):
    recording = memory if hasattr(memory, "extent") else MemoryRecording(memory)
    with (
        History(recording) as history,
        serve(("127.0.0.1", 0), Views(history, payloads=payloads), token) as url,
    ):
        yield url


@pytest.fixture
def memory():
    memory = Exhausted()
    memory.claimed(reason=MARKUP)
    about = {"data": {"secret": MARKUP}, "type": MARKUP, "subject": f"</td>{MARKUP}"}
    memory.loop = memory.emit("a", memory.emit("start", **about), **about)
    memory.set_switch("a", stopped=True, why=MARKUP)
    return memory


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with new_page(browser) as page:
        yield page


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def cells(place):
    place.locator("tbody tr").first.wait_for()
    return [row.locator("td").all_text_contents() for row in place.locator("tbody tr").all()]


def test_from_a_refusal_to_its_lineage_with_markup_everywhere(memory, page):
    with console(memory) as url:
        page.goto(f"{url}/#/refusals")
        expect(page.locator(".feed tbody tr")).to_have_count(2)
        check_looks(page)
        page.select_option("[name=verdict]", "suppressed-loop")
        expect(page.locator(".feed tbody tr")).to_have_count(1)
        expect(page.locator(".feed")).to_contain_text(f"</td>{MARKUP}")
        page.click(f"text={memory.loop.verdict.event}")

        expect(page.locator(".finding")).to_contain_text(
            "a is responsible, and its owner is team-a"
        )
        expect(page.locator(".lineage .loop")).to_have_count(1)
        expect(page.locator(".lineage .row").first).to_contain_text(MARKUP)
        assert memory.latest_alarms()[-1].link.partition("#")[2].startswith(page.url.split("#")[1])
        assert "secret" not in page.content()
        page.click("text=Show payloads")
        expect(page.locator(".payloads")).to_contain_text(f'"secret": "{MARKUP}"')
        check_looks(page)

        titles = {page.title()}
        for name, shown in [
            ("Wirings", ".wiring.stopped"),
            ("Recovery", ".badge.claimed"),
            ("Overview", ".tiles"),
        ]:
            page.click(f"nav >> text={name}")
            expect(page.locator(shown)).to_have_count(1)
            expect(page.locator("main")).to_contain_text(MARKUP)
            assert all(time.endswith(" UTC") for time in page.locator("time").all_text_contents())
            titles.add(page.title())
            check_looks(page)
        assert len(titles) == 4
        assert all(one.startswith(url) and not one.endswith("/x") for one in page.asked)


def test_an_event_leads_to_its_other_causes_and_says_that_its_wiring_is_claimed(page):
    memory = Memory(a='topic = "shared"\nwhen = { header = "app", equals = "a" }')
    parent, other = memory.emit("start"), memory.emit("start", type="other.cause")
    batch = memory.emit("a", f"{parent.token},{other.token}")
    with console(memory) as url:
        page.goto(f"{url}/#/event/{batch.verdict.event}")
        expect(page.locator(".facts")).to_contain_text("claimed")
        expect(page.locator(".lineage")).to_contain_text("+1 more cause")
        page.locator(f"td >> text={other.verdict.event}").first.click()
        expect(page.locator("h1")).to_contain_text("other.cause")
        expect(card(page, "It also led to")).to_contain_text(batch.verdict.event)


def test_it_checks_the_host_and_only_reads(memory):
    with console(memory, payloads=False) as url:
        statuses = {
            host: requests.get(f"{url}/api/about", headers={"Host": host}).status_code
            for host in ("localhost:1", "[::1]", "evil.example", "127.0.0.1.evil.example", "[")
        }
        assert list(statuses.values()) == [200, 200, 403, 403, 403]
        assert requests.post(f"{url}/api/about").status_code == 501
        asked = {"id": memory.loop.verdict.event, "payloads": 1}
        assert requests.get(f"{url}/api/event", asked).json()["payloads"] == []


def test_any_other_address_needs_a_token(memory):
    assert "CONSOLE_TOKEN" in lockgroove("console", "--http", "0.0.0.0:0", status=1).stderr
    short = os.environ | {"LOCKGROOVE_CONSOLE_TOKEN": "abc"}
    assert "too short" in lockgroove("console", "--http", "0", env=short, status=1).stderr
    with console(memory, TOKEN) as url, requests.Session() as browser:
        assert browser.get(url, params={"token": "wrong"}).status_code == 401
        assert requests.get(url, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
        assert TOKEN not in browser.get(url, params={"token": TOKEN}).url
        assert browser.get(f"{url}/api/refusals").status_code == 200


@pytest.mark.parametrize("token", ["ab+cd/ef+0123456789==", "a&b=c%41+0123456789"])
def test_a_token_works_pasted_and_encoded(memory, token):
    with console(memory, token) as url:
        for query in (f"token={token}", f"token={quote(token, safe='')}", "token=ab+cd"):
            with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
                connection.request("GET", f"/?{query}")
                assert connection.getresponse().status == (401 if query == "token=ab+cd" else 303)


def test_the_routes_of_earlier_releases_keep_their_fields(memory):
    with console(memory) as url:
        answers = {
            route: requests.get(
                f"{url}/api/{route}", {"id": f"</td>{MARKUP}", "payloads": 1}
            ).json()
            for route in ("about", "refusals", "event", "wirings", "recovery")
        }
        assert requests.get(f"{url}/api/event", {"id": "nothing"}).status_code == 404
    event, (grant,) = answers["event"], answers["recovery"]
    assert event["event"] == memory.loop.verdict.event
    assert event.keys() >= {"events", "picture", "burn", "limits", "trend", "loop", "spending"}
    assert event["picture"][1].items() >= {"parent": 0, "lane": 0, "reason": "loop"}.items()
    assert [MARKUP in one["text"] for one in event["payloads"]] == [True, True]
    assert grant.items() >= {"to": "b", "terms": None, "approver": "lead"}.items()
    assert answers["wirings"].keys() >= {"wirings", "edges", "cycles"}
    assert answers["refusals"][0].keys() >= {"event", "subject", "owner", "time"}
    assert answers["about"].keys() >= {"name", "wirings", "reasons", "payloads"}


@pytest.mark.parametrize("version", VERSIONS, ids=lambda one: f"v{one.number}")
def test_a_lineage_that_a_silent_call_overspent_is_shown_as_spent(page, version):
    memory = overspent_in_silence(version)
    (alarm,) = memory.latest_alarms()
    with console(memory) as url:
        page.goto(f"{url}/#/event/{alarm.event}")  # As earlier releases wrote the link.
        expect(page.locator(".alarm")).to_contain_text(alarm.summary)
        expect(page.locator("h1")).to_contain_text("lineage spent")
        expect(page.locator(".meter.critical")).to_contain_text("tokens 21,000 of 20,000")
        expect(page.locator(".finding.delivered")).to_have_count(0)
        assert cells(card(page, "Budget")) == [
            ["start", "1", "0 "],
            ["a", "1", "6,300 (30%)"],
            ["b", "0", "14,700 (70%)"],
        ]


def test_a_long_lineage_opens_its_folds_and_jumps_to_its_event(page):
    memory = Memory("[budget]\ntokens = 1000000000", a="charge.tokens = 1")
    last = memory.emit("start")
    for number in range(250):
        for _ in range(2 * (number < 249)):
            memory.emit("b", last, type="audit.noted")
        last = memory.emit("a", last, type="acme.billing.invoice.line_item.recalculated.v2")
    last = memory.emit("b", last, type="finished")
    with console(memory) as url:
        page.goto(f"{url}/#/event/{last.verdict.event}")
        expect(page.locator(".lineage .row").last).to_have_text(
            re.compile("finished.*b.*delivered")
        )
        check_looks(page)
        assert cells(card(page, "Is it converging?"))[0][2].strip() == "fresh"
        burn = card(page, "Budget").locator(".series").first
        height = burn.evaluate("(line) => line.getBBox().height")
        assert height > 40, "a plot must not be flat because little of the budget is spent"

        page.set_viewport_size(PHONE)
        rows = page.locator(".lineage .row")
        while page.locator(".fold").count():
            before = rows.count()
            page.locator(".fold button").first.press("Enter")
            expect(rows).not_to_have_count(before)
            expect(page.locator(".lineage li:focus")).to_have_count(1)
        page.reload()
        expect(rows).to_have_count(750)
        page.click("text=Jump to this event")
        expect(page.locator(".lineage .focus a:focus")).to_be_in_viewport()


@pytest.mark.parametrize("reach", [2, 600])
def test_opening_folds_shows_each_event_once_and_under_its_cause(reach):
    memory, dice = Memory(), random.Random(reach)
    tree = [memory.emit("start")]
    for _ in range(599):
        tree.append(memory.emit("a", dice.choice(tree[-reach:])))
    asked, opened = {"id": tree[300].verdict.event}, []
    with History(MemoryRecording(memory)) as history:
        views = Views(history, payloads=False)
        while True:
            rows = views.answer("/api/event", asked | {"open": "-".join(opened)})["picture"]
            assert sum(row.get("count", 1) for row in rows) == 600
            if not (folds := [str(row["key"]) for row in rows if "fold" in row]):
                break
            assert not set(folds) & set(opened)
            opened += folds
    assert [rows[row["parent"]]["event"] for row in rows[1:]] == [row["cause"] for row in rows[1:]]


def test_an_attempt_that_was_revoked_unclaimed(page):
    memory = Exhausted()
    grant = memory.grant()
    attempt = memory.submit(grant).notice.attempt
    memory.revoke(grant)
    with console(memory) as url:
        page.goto(f"{url}/#/event/{attempt}")
        expect(page.locator("h1")).to_contain_text("attempt: revoked")
        expect(page.locator(".facts")).to_contain_text("owned by team-a")
        expect(page.locator(".finding.revoked")).to_have_text(
            f"lead approved one attempt by b, in grant {grant.id}: corrected. "
            "It was revoked by operator before any handler got it: no."
        )
        assert commands(page)[-1] == f"lockgroove recover show {memory.refused.verdict.event}"
        check_looks(page)


def test_a_search_lists_every_match_and_leaves_an_address_that_keeps_its_event(page):
    memory = Memory()
    subjects = "order/7?x", "order/7?x", "order/8"
    first, _, only = (memory.emit("start", subject=one).verdict.event for one in subjects)
    with console(memory) as url:
        page.goto(f"{url}/#/event/order%2F7%3Fx")
        expect(page.locator("h1")).to_have_text("2 events for order/7?x")
        page.click(f"text={first}")
        expect(page).to_have_url(f"{url}/#/event/{first}")
        for name in ("order/8", "sim-0-999"):
            page.get_by_label("Find an event").fill(name)
            page.keyboard.press("Enter")
            if name in subjects:
                expect(page).to_have_url(f"{url}/#/event/{only}")
        expect(page.locator("h1")).to_have_text("Nothing on record for sim-0-999")
        assert "`" not in page.inner_text("main")
        page.click("text=Copy")
        expect(page.locator(".command button")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == "lockgroove find sim-0-999"
        check_looks(page)


def test_the_feed_finds_an_event_id_and_keeps_the_focus(page):
    memory = Memory()
    refused = [memory.emit("a").verdict.event for _ in range(3)]
    recording, rows = MemoryRecording(memory), page.locator(".feed tbody tr")
    with console(recording) as url:
        page.goto(f"{url}/#/refusals?rows=3")
        for name, value, count in [("verdict", "delivered", 0), ("verdict", "rejected", 3)]:
            page.get_by_label(name).focus()
            page.get_by_label(name).select_option(value)
            expect(rows).to_have_count(count)
            expect(page.get_by_label(name)).to_be_focused()

        oldest = rows.last.locator("a").element_handle()
        oldest.focus()
        recording.add(newest := memory.emit("a"))
        expect(rows.first).to_contain_text(newest.verdict.event)
        assert oldest.evaluate("(link) => link === document.activeElement")

        page.get_by_label("filter").fill(f" {refused[1]} ")
        page.keyboard.press("Enter")
        expect(rows).to_have_count(1)
        expect(rows).to_contain_text(refused[1])
        expect(page.get_by_label("filter")).to_be_focused()
        assert refused[1] in page.url


def test_any_two_laps_are_compared_by_place(page):
    memory = Memory()
    laps = [[True, False, 0], [False, True, 0], [False, True, 1]]
    events = memory.chain(*({"flags": one, "text": "long " * 200} for one in laps))
    with console(memory) as url:
        page.goto(f"{url}/#/event/{events[-1].verdict.event}")
        page.click("text=Show payloads")
        expect(page.locator("mark")).to_have_text(["0", "1"])
        page.get_by_label("First event").select_option(events[0].verdict.event)
        page.get_by_label("Second event").select_option(events[1].verdict.event)
        expect(page.locator("mark")).to_have_text(["true,", "false,", "false,", "true,"])
        check_looks(page)
        assert page.locator("pre").last.evaluate("(pre) => pre.scrollWidth <= pre.clientWidth")


def test_a_false_loop_shows_every_ignored_path_and_the_way_to_undo_it(page):
    names = [f"noise_{letter}" for letter in "abcdefghijklmnop"]
    memory = Memory(f"[types.t]\nignore = {names!r}", loops=1)
    root, loop = memory.chain(dict.fromkeys(names, 1), dict.fromkeys(names, 2))
    parked = memory.emit("a", root)
    with console(memory) as url:
        page.goto(f"{url}/#/event/{loop.verdict.event}")
        page.click("text=and 4 more")
        expect(card(page, "The two occurrences").locator("code:visible")).to_have_text(names)
        assert set(commands(page)) == {
            f"lockgroove why {loop.verdict.event}",
            "lockgroove suggest",
            "lockgroove wiring resume a --release",
            "lockgroove recover release a --since 2030-03-17T17:46:40Z --dry-run",
        }
    memory.set_switch("a", stopped=False)
    memory.release("a")
    with console(memory) as url:
        page.goto(f"{url}/#/event/{parked.verdict.event}")
        expect(page.locator("main")).to_contain_text(f"released as {memory.verdicts[-1][0].event}")
        assert commands(page) == [f"lockgroove why {parked.verdict.event}"]


def test_reservations_an_account_and_a_split_record(page):
    memory = Memory(
        '[budget]\ntokens = 10000\n[account_budget]\ntokens = 50000\nper = "1d"',
        start='split = "items"\naccount = "acme"',
    )
    root = memory.emit("start", data={"items": [1, 2, 3]}, id="lot-7")
    first, second = WireTry(memory, root), WireTry(memory, root, "b")
    first.ask(7000)
    second.ask(4000)
    first.finish(6500)
    second.ask(4000)
    with console(memory) as url:
        page.goto(f"{url}/#/find?q=lot-7")
        expect(page.locator("h1")).to_have_text("3 events for lot-7")
        page.click(f"text={root.verdict.event}")
        expect(card(page, "Split from one record")).to_contain_text("element #0 of 3")
        assert [row[2:] for row in cells(card(page, "Calls and their reservations"))] == [
            ["granted 7,000 tokens", "6,500 tokens, no event"],
            ["refused: tokens 4,000 tokenstold to wait 1 time", "nothing, no event"],
        ]
        expect(card(page, "Its account")).to_contain_text("tokens 6,500 of 50,000")
        check_looks(page)
        card(page, "Its account").get_by_role("link").click()
        assert sorted(row[3] for row in cells(card(page, "Its lineages"))) == ["0", "0", "6,500"]


def test_long_names_stay_in_their_boxes(page):
    name = "w" * 60
    memory = Memory(f'[wirings.{name}]\nkind = "handler"\nowner = "{"W" * 60}"')
    memory.emit(name, memory.emit("start", type="W" * 100))
    memory.set_switch(name, stopped=True)
    with console(memory) as url:
        page.goto(f"{url}/#/wirings")
        check_looks(page)
        box, *texts = (one.bounding_box() for one in page.locator(".stopped :is(rect, text)").all())
        assert max(one["x"] + one["width"] for one in texts) < box["x"] + box["width"]


def test_arrows_from_two_wirings_share_no_line_and_a_phone_gets_a_list(page):
    sends = {"s1": "pqr", "s2": "pr", "s3": "qr", "p": "r", "q": "t", "r": "t", "t": ""}
    memory = Memory(
        "".join(
            f'[wirings.{name}]\nowner = "o"\nemits = {list(types) or ["end"]}\n'
            + (
                'kind = "source"\n'
                if name[0] == "s"
                else f'kind = "handler"\nconsumes = ["{name}"]\n'
            )
            for name, types in sends.items()
        ),
        **dict.fromkeys("ab", 'consumes = ["none"]'),
    )
    memory.set_switch("t", stopped=True)
    trace = """(groups) => groups.map((group) => {
        const path = group.querySelector("path");
        const length = path.getTotalLength();
        const points = Array.from({length}, (_, at) => path.getPointAtLength(at));
        return [group.dataset.from, points.map(({x, y}) => `${Math.round(x)} ${Math.round(y)}`)];
    })"""
    with console(memory) as url:
        page.goto(f"{url}/#/wirings")
        expect(page.locator(".graph g")).to_have_count(10)
        arrows = page.locator(".graph g").evaluate_all(trace)
        for (one, points), (other, more) in combinations(arrows, 2):
            assert one == other or len(set(points) & set(more)) <= 4, "they may only cross"
        page.set_viewport_size(PHONE)
        expect(page.locator(".flows li").first).to_have_text("t stopped")
        expect(page.locator(".flows li").first).to_be_in_viewport()


def test_a_trip_follows_a_rename_and_ends_when_the_wiring_is_resumed(page):
    memory = Memory(OLD, loops=1)
    memory.chain(1, 1, wiring="old")
    trip = next(one for one in memory.latest_alarms() if one.kind == "trip")
    assert "`lockgroove recover release`" in trip.advice
    memory.change(RENAMED, loops=1)
    shown = page.locator(".alarm", has_text="Alarm: trip")
    with console(memory) as url:
        page.goto(f"{url}/#/event/{trip.event}")
        expect(shown).to_contain_text("old has since been renamed to new.")
        assert commands(shown) == ["lockgroove wiring resume new --release"]
    memory.set_switch("new", stopped=False)
    with console(memory) as url:
        page.goto(f"{url}/#/event/{trip.event}")
        expect(shown).to_contain_text("new was resumed by")
        expect(shown.locator(".badge")).to_have_text("ended")
        assert not [one for one in commands(page) if "resume" in one]


def test_the_limit_that_was_hit_and_the_fields_that_kept_changing(page):
    memory = Memory(a="rounds = 10")
    first = dict.fromkeys("abcd", 0)
    *_, last = memory.chain(*({"z": n} | (first if n == 6 else {}) for n in range(12)))
    with console(memory) as url:
        page.goto(f"{url}/#/event/{last.verdict.event}")
        expect(page.locator(".meter.critical")).to_contain_text("rounds 11 of 10")
        expect(page.locator(".finding")).to_have_text("It exceeded the rounds budget: 11 of 10.")
        expect(card(page, "Budget")).to_contain_text("counts 11 of the lineage's 12 events")
        expect(page.locator(".key").first).to_have_text("z")
        assert set(re.findall(r"last (\d+) laps", page.inner_text("main"))) == {"8"}


def test_paths_that_share_a_star_are_all_counted(page):
    memory = Memory('[types.t]\nignore = ["meta"]')
    _, loop = memory.chain(*({"meta": {f"k{n}": lap for n in range(130)}} for lap in (1, 2)))
    with console(memory) as url:
        page.goto(f"{url}/#/event/{loop.verdict.event}")
        expect(card(page, "The two occurrences")).to_contain_text("at 130 places: meta.* \u00d730")


def test_a_page_says_that_kafka_is_away_and_then_appears(memory, page):
    recording, is_up, has_given_up = MemoryRecording(memory), Event(), Event()

    def controls(answer=recording.controls):
        has_given_up.wait()
        if not is_up.is_set():
            raise LockgrooveError("cannot reach Kafka at broker:9092")
        return answer()

    with console(recording) as url:
        recording.controls = controls
        eventually(lambda: _is_slow(f"{url}/api/refusals"))
        page.clock.install()
        page.goto(f"{url}/#/refusals")
        expect(page.locator("h1")).to_have_text("Refusals")
        expect(page.get_by_role("status")).to_have_text("Loading…")
        page.clock.fast_forward(5000)
        expect(page.get_by_role("alert")).to_contain_text("Kafka is slow to answer, or is down")
        has_given_up.set()
        expect(page.get_by_role("alert")).to_contain_text("cannot reach Kafka at broker:9092")
        is_up.set()
        expect(page.locator(".feed tbody tr")).to_have_count(2)
        expect(page.get_by_role("alert")).to_be_hidden()


def _is_slow(url):
    try:
        requests.get(url, timeout=0.5)
    except requests.Timeout:
        return True
    return False


def test_an_export_says_what_it_is_and_offers_only_commands_that_read_it(memory, page, tmp_path):
    with console(ExportedRecording(exported(memory, tmp_path / "it's an export"))) as url:
        page.goto(url)
        expect(page.locator("#export")).to_contain_text("export, made at 2030-03-17 17:46:40 UTC")
        assert cells(card(page, "Verdicts in the hour"))[0] == ["a", "1", "1", "1", "0"]
        page.click("nav >> text=Wirings")
        expect(page.locator("td .badge")).to_have_text(
            ["was running", "was stopped", "was running"]
        )
        page.goto(f"{url}/#/event/{memory.loop.verdict.event}")
        expect(page.locator(".alarm")).to_contain_text("closed a loop")
        offered = [shlex.split(one)[1:] for one in commands(page)]
    assert [one[0] for one in offered] == ["why", "suggest"]
    assert "the same again" in lockgroove(*offered[0]).stdout
