"""The console in headless Chromium."""

from contextlib import contextmanager

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from lockgroove.audit.console.server import serve
from lockgroove.audit.console.views import Views
from lockgroove.audit.history import History
from tests.support.grants import Exhausted
from tests.support.memory import Memory
from tests.support.programs import lockgroove, program
from tests.support.recordings import MemoryRecording

MARKUP = "<img src=x onerror=alert(1)>"
TOKEN = "a-token-of-some-length"


@contextmanager
def console(memory, token=None, payloads=True):
    with (
        History(MemoryRecording(memory)) as history,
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


@pytest.fixture
def page():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=path).new_page()
        page.faults, page.asked = [], []
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on("dialog", lambda dialog: page.faults.append(dialog))
        page.on("request", lambda request: page.asked.append(request.url))
        expect.set_options(timeout=30_000)
        yield page
    assert page.faults == []


def test_from_a_refusal_to_its_lineage_with_markup_everywhere(memory, page):
    with console(memory) as url:
        page.goto(url)
        expect(page.locator(".feed tbody tr")).to_have_count(2)
        page.select_option("[name=verdict]", "suppressed-loop")
        expect(page.locator(".feed tbody tr")).to_have_count(1)
        expect(page.locator(".feed")).to_contain_text(f"</td>{MARKUP}")
        page.click(f"text={memory.loop.verdict.event}")

        expect(page.locator(".finding")).to_contain_text(
            "a is responsible, and its owner is team-a"
        )
        expect(page.locator(".lineage .loop")).to_have_count(1)
        expect(page.locator(".lineage .row").first).to_contain_text(MARKUP)
        assert page.url.endswith(memory.latest_alarms()[-1].link.partition("#")[2])
        assert "secret" not in page.content()
        page.click("text=Show payloads")
        expect(page.locator(".payloads")).to_contain_text(f'"secret": "{MARKUP}"')

        for name, shown in [("Wirings", ".wiring.stopped"), ("Recovery", ".badge.claimed")]:
            page.click(f"nav >> text={name}")
            expect(page.locator(shown)).to_have_count(1)
            expect(page.locator("main")).to_contain_text(MARKUP)
        assert all(one.startswith(url) and not one.endswith("/x") for one in page.asked)


def test_an_event_leads_to_its_other_causes_and_says_that_its_wiring_is_claimed(page):
    memory = Memory(a='topic = "shared"\nwhen = { header = "app", equals = "a" }')
    parent, other = memory.emit("start"), memory.emit("start", type="other.cause")
    batch = memory.emit("a", f"{parent.token},{other.token}")
    with console(memory) as url:
        page.goto(f"{url}/#/event/{batch.verdict.event}")
        expect(page.locator(".facts")).to_contain_text("claimed")
        expect(page.locator(".lineage")).to_contain_text("+1 more cause")
        page.click(f"td >> text={other.verdict.event}")
        expect(page.locator("h1")).to_contain_text("other.cause")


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
    with console(memory, TOKEN) as url, requests.Session() as browser:
        assert browser.get(url, params={"token": "wrong"}).status_code == 401
        assert requests.get(url, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
        assert TOKEN not in browser.get(url, params={"token": TOKEN}).url
        assert browser.get(f"{url}/api/refusals").status_code == 200
