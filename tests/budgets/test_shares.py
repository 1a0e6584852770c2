"""Tasks and threads of one call, on a budget of 10,000 tokens."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from lockgroove import BudgetExhausted, LockgrooveError
from lockgroove.runtime import reporter
from lockgroove.testing import Driver
from tests.support.research import RESERVE, reasons, research


def run(researcher, b="", **options):
    app = research(b=b, researcher=researcher, options={"retries": 0} | options)
    driver = Driver(app, raise_errors=False)
    driver.send("start", "question", {"tasks": 1})
    return driver


@pytest.mark.parametrize("reserve", ["", RESERVE])
def test_tasks_do_not_top_up_from_each_other(reserve):
    async def researcher(event, call):
        async def request():
            await call.reserve(tokens=3000, top_up=True)
            call.spend(tokens=1)  # A streamed token frees no more than itself.
            await asyncio.sleep(0.1)
            call.spend(tokens=2999)

        await asyncio.gather(*(request() for _ in range(10)), return_exceptions=True)

    assert run(researcher, reserve).spent().tokens == 9000


def test_threads_do_not_top_up_from_each_other():
    def researcher(event, call):
        def request():
            call.reserve(tokens=3000, top_up=True)
            time.sleep(0.1)
            call.spend(tokens=3000)

        with ThreadPoolExecutor(10) as threads:
            for _ in range(10):
                threads.submit(request)

    assert run(researcher).spent().tokens == 9000


def test_a_top_up_waits_for_generous_ones_beside_it_and_no_alarm_is_raised():
    async def researcher(event, call):
        async def converse():
            for _ in range(4):
                await call.reserve(tokens=2000, top_up=True)
                await asyncio.sleep(0.01)
                call.spend(tokens=100)

        await asyncio.gather(*(converse() for _ in range(20)))

    driver = run(researcher)
    assert (driver.spent().tokens, driver.exhausted, driver.alarms) == (8000, [], [])


@pytest.mark.parametrize(("mode", "refused"), [("enforce", 1), ("observe", 0)])
def test_a_top_up_does_not_wait_for_ever_for_the_task_that_awaits_it(monkeypatch, mode, refused):
    monkeypatch.setattr(reporter, "_PATIENCE_WITH_SHARES", 0.1 if refused else 3600)

    async def researcher(event, call):
        async def request():
            await call.reserve(tokens=6000, top_up=True)

        await request()
        await asyncio.create_task(request())

    driver = run(researcher, f"mode = '{mode}'")
    assert reasons(driver.exhausted) == [("lockgroove.failure", "tokens")] * refused
    assert driver.spent().tokens == 0


def test_a_task_that_has_ended_leaves_its_share_to_the_next():
    async def researcher(event, call):
        async def request():
            await call.reserve(tokens=2000, top_up=True)
            call.spend(tokens=500)

        while True:
            await asyncio.create_task(request())

    assert run(researcher).spent().tokens == 8500


@pytest.mark.parametrize("top_up", [False, True])
def test_tasks_that_a_failure_leaves_behind_are_charged_so_that_retries_stay_in_budget(top_up):
    billed = []

    async def researcher(event, call):
        all_asked = asyncio.Barrier(4)

        async def request():
            try:
                await call.reserve(tokens=1000, top_up=top_up)
            except BudgetExhausted:
                await all_asked.wait()
                return
            billed.append(1000)
            await all_asked.wait()
            await asyncio.Event().wait()

        async def fail():
            await all_asked.wait()
            raise ConnectionError

        await asyncio.gather(request(), request(), request(), fail())

    driver = run(researcher, retries=2)
    driver.advance("1m")
    assert driver.spent().tokens == sum(billed) == 9000


@pytest.mark.parametrize(("reported", "charged"), [(400, 1000), (1500, 1500)])
def test_a_thread_that_outlives_a_failure_is_charged_once_and_gets_no_more(reported, charged):
    has_reserved, has_ended, pool, left = (
        threading.Event(),
        threading.Event(),
        ThreadPoolExecutor(1),
        [],
    )

    def researcher(event, call):
        def request():
            call.reserve(tokens=1000)
            has_reserved.set()
            has_ended.wait()
            call.spend(tokens=reported)
            call.reserve(tokens=1)

        left.append(pool.submit(request))
        has_reserved.wait()
        raise ConnectionError

    with pool:
        driver = run(researcher)
        before = driver.spent().tokens
        has_ended.set()
        with pytest.raises(LockgrooveError, match="the try has ended"):
            left[0].result()
    assert (before, driver.spent().tokens) == (1000, charged)


@pytest.mark.parametrize("options", [{}, {"timeout": "1m"}])
@pytest.mark.parametrize("fails", [False, True])
def test_the_handlers_own_thread_is_charged_only_what_it_spent(options, fails):
    def researcher(event, call):
        call.reserve(tokens=5000, top_up=True)
        call.spend(tokens=100)
        if fails:
            raise ConnectionError

    assert run(researcher, **options).spent().tokens == 100


def test_a_thread_that_is_idle_in_a_pool_is_charged_only_what_it_spent():
    def researcher(event, call):
        pool.submit(lambda: (call.reserve(tokens=5000), call.spend(tokens=100))).result()

    with ThreadPoolExecutor(1) as pool:
        assert run(researcher).spent().tokens == 100


def test_a_task_that_is_given_up_on_is_charged_before_the_next_one_reserves():
    async def researcher(event, call):
        async def request(has_reserved):
            await call.reserve(tokens=3000, top_up=True)
            has_reserved.set_result(None)
            await asyncio.Event().wait()

        for _ in range(10):
            has_reserved = asyncio.Future()
            task = asyncio.create_task(request(has_reserved))
            await asyncio.wait([task, has_reserved], return_when=asyncio.FIRST_COMPLETED)
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    driver = run(researcher)
    assert driver.spent().tokens == 9000
    assert reasons(driver.exhausted) == [("lockgroove.failure", "tokens")]
