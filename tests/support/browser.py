"""Headless Chromium, and the checks that every page of the console must pass."""

import re
from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import program

PHONE, DESK = {"width": 390, "height": 844}, {"width": 1280, "height": 800}
_ALL_RULES = {"rules": {"target-size": {"enabled": True}}, "resultTypes": ["violations"]}
_OUT_OF_VIEW = """() => [...document.querySelectorAll("main *")]
    .filter((node) => !node.closest(".scrolls, thead, select"))
    .filter((node) => node.getBoundingClientRect().right > document.documentElement.clientWidth)
    .map((node) => node.outerHTML.slice(0, 100))"""


@contextmanager
def chromium():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def new_page(browser):
    """It fails the test if a script throws, or opens a dialog."""
    context = browser.new_context(viewport=DESK, permissions=["clipboard-read", "clipboard-write"])
    with context:
        page = context.new_page()
        page.faults, page.asked = [], []
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on("dialog", lambda dialog: page.faults.append(dialog))
        page.on("request", lambda request: page.asked.append(request.url))
        yield page
    assert page.faults == []


def check_looks(page):
    """Nothing is cut off at either width, and axe-core finds no fault in either colour scheme."""
    expect(page.locator(".loading")).to_have_count(0)
    assert not re.search(r"NaN|undefined|\bnull\b|\[object", page.inner_text("main"))
    for size, scheme in [(PHONE, "dark"), (DESK, "light")]:
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(_OUT_OF_VIEW) == []
        found = Axe().run(page, options=_ALL_RULES)
        assert not found.violations_count, found.generate_report()


def commands(page):
    return page.locator(".command code").all_text_contents()
