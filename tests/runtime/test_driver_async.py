"""`Driver` with async handlers, shared clients and context variables."""

import asyncio
from contextvars import ContextVar

import aiohttp
import pytest

from lockgroove.process.http_server import QuietHandler, serving
from lockgroove.testing import Driver
from tests.runtime.test_driver import app_with

MODEL = ContextVar("model", default="real")


class Echo(QuietHandler):
    protocol_version = "HTTP/1.1"  # The connection stays open, and so stays bound to its loop.

    def do_GET(self):
        self.reply(200, self.path.encode())


@pytest.fixture
def url():
    with serving(("127.0.0.1", 0), Echo) as url:
        yield url


def asking(session, url):
    async def handler(event, call):
        async with session().get(f"{url}/{event.data}") as reply:
            call.emit("answer", await reply.text())

    return app_with(handler)


def answers(driver):
    return [event.data for event in driver.delivered if event.type == "answer"]


def test_a_client_that_a_handler_keeps_works_in_later_calls_and_later_drivers(url):
    kept = []

    def session():
        kept[:] = kept or [aiohttp.ClientSession()]
        return kept[0]

    for _ in range(2):
        driver = Driver(asking(session, url))
        driver.send("start", "t", 1)
        driver.send("start", "t", 2)
        assert answers(driver) == ["/1", "/2"]
    Driver(app_with(lambda *_: kept[0].close())).send("start", "t")


@pytest.mark.asyncio
async def test_an_awaited_driver_uses_a_client_of_the_tests_own_loop(url):
    async with aiohttp.ClientSession() as session:
        driver = Driver(asking(lambda: session, url))
        await driver.send_async("start", "t", 0)
        await asyncio.gather(*(driver.send_async("start", "t", n) for n in range(1, 9)))
    assert sorted(answers(driver)) == [f"/{n}" for n in range(9)]


def plain(_, call):
    call.emit("answer", MODEL.get())
    MODEL.set("leaked")


async def coroutine(event, call):
    await asyncio.sleep(0)
    plain(event, call)


def with_a_loop_of_its_own(event, call):
    asyncio.run(coroutine(event, call))


HANDLERS = pytest.mark.parametrize("handler", [plain, coroutine, with_a_loop_of_its_own])


@HANDLERS
def test_a_handler_sees_the_tests_context_and_cannot_change_it(handler):
    driver, override = Driver(app_with(handler)), MODEL.set("fake")
    driver.send("start", "t", 1)
    driver.send("start", "t", 2)
    MODEL.reset(override)
    driver.send("start", "t", 3)
    assert answers(driver) == ["fake", "fake", "real"]


@HANDLERS
@pytest.mark.asyncio
async def test_and_so_it_does_in_an_async_test_awaited_or_not(handler):
    driver = Driver(app_with(handler))
    MODEL.set("fake")
    driver.send("start", "t", 1)
    await driver.send_async("start", "t", 2)
    assert answers(driver) == ["fake", "fake"]


@pytest.mark.asyncio
async def test_an_error_reaches_the_test_and_the_driver_goes_on():
    async def handler(event, call):
        assert event.data, "no data"
        call.emit("answer", event.data)

    driver = Driver(app_with(handler))
    with pytest.raises(AssertionError, match="no data"):
        await driver.send_async("start", "t", 0, key="k")
    await driver.send_async("start", "t", 1, key="k")
    assert answers(driver) == [1]


@pytest.mark.parametrize("raise_errors", [True, False])
@pytest.mark.asyncio
async def test_the_driver_goes_on_after_a_test_gives_up_awaiting_it(raise_errors):
    started = asyncio.Event()

    async def handler(event, call):
        if event.data == "stuck":
            started.set()
            await asyncio.Event().wait()
        call.emit("answer", event.data)

    driver = Driver(app_with(handler), raise_errors=raise_errors)
    sending = asyncio.create_task(driver.send_async("start", "t", "stuck"))
    await started.wait()
    sending.cancel()
    with pytest.raises(asyncio.CancelledError):
        await sending
    await driver.send_async("start", "t", 1)
    assert answers(driver) == [1]
