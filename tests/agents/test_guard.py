"""`Guard`: the rules, the budget, and the state on disk."""

import asyncio
import pickle
import random
import sqlite3
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from decimal import Decimal
from itertools import count
from threading import Barrier

import pytest

from lockgroove import BudgetExhausted, Guard, LockgrooveError, LoopDetected
from lockgroove.agents.values import parse_arguments, parse_result, value_hash
from lockgroove.core.judge import steps
from lockgroove.simulation.deployment import Deployment
from lockgroove.topology import parse_topology
from tests.support.memory import event, topology_text


def accepted(guard, datas, type="t"):
    """How many steps pass before the first loop."""
    for number, data in enumerate(datas):
        try:
            guard.step(type, data)
        except LoopDetected:
            return number
    return len(datas)


def refusal(action, *arguments, **options):
    with pytest.raises(BudgetExhausted) as raised:
        action(*arguments, **options)
    return raised.value.reason


def rules(tmp_path, text):
    (tmp_path / "rules.toml").write_text(text)
    return tmp_path / "rules.toml"


def test_a_repeated_tool_call_is_stopped_at_its_third_result_and_new_data_goes_on():
    guard = Guard()
    for _ in range(2):
        guard.step("tool.call", {"q": "secret"}, subject="search")
        guard.step("tool.result", [], subject="search")
    guard.step("tool.call", {"q": "secret"}, subject="search")
    with pytest.raises(LoopDetected) as raised:
        guard.step("tool.result", [], subject="search")
    loop = pickle.loads(pickle.dumps(raised.value))
    assert [one[:2] for one in loop.steps] == [("tool.result", "search"), ("tool.call", "search")]
    assert str(loop).endswith("the same data: tool.result, tool.call")
    assert "search" not in repr(raised.value) + repr(loop)
    guard.step("tool.call", {"q": "another"}, subject="search")
    guard.step("tool.call", {"q": "secret"}, subject="search")


@pytest.mark.parametrize("rule", ["stall", "repeat"])
def test_it_refuses_the_very_step_that_the_worker_would(rule):
    topology = parse_topology(
        topology_text(
            "[types.poll]\nrepeats = 4\n[types.page]\nmust_deliver = true",
            a=f'rule = "{rule}"',
        )
    )
    chance, seen = random.Random(15), set()
    for _ in range(25):
        guard, deployment = Guard(rule=rule, topology=topology), Deployment(topology)
        cause = deployment.send("start", event("root"))
        for _ in range(40):
            type, data = chance.choices(["t", "poll", "page"], [12, 2, 1])[0], chance.randrange(2)
            judged, reason = deployment.send("a", event(type, data, cause)), None
            try:
                guard.step(type, data)
            except LockgrooveError as error:
                reason = getattr(error, "reason", "loop")
            assert reason == (None if judged.token else judged.verdict.reason)
            seen.add(reason)
            cause = judged if judged.token else cause
            if reason == "repeats":
                break
    assert seen == {None, "loop", "repeats"}


def test_data_is_compared_by_the_topologys_fingerprints(tmp_path):
    noisy = [{"q": 1, "at": number} for number in range(9)]
    assert accepted(Guard(), noisy) == 9
    assert accepted(Guard(topology=rules(tmp_path, '[types.t]\nignore = ["at"]')), noisy) == 3
    assert noisy[0] == {"q": 1, "at": 0}
    assert accepted(Guard(rule="repeat"), [{"a": 1, "b": 2.0}, {"b": 2, "a": 1.0}]) == 1
    assert accepted(Guard(stall_after=5), ["same"] * 9) == 5


@pytest.mark.parametrize("value", ["text", 7, 0.5])
def test_a_subclass_of_text_or_of_a_number_is_its_value(value):
    subclass = type("Special", (type(value),), {})
    assert accepted(Guard(rule="repeat"), [[value], [subclass(value)]]) == 1


def test_branches_and_subjects_are_told_apart():
    guard = Guard(rule="repeat")
    for name in "abcde":
        guard.step("t", "same", branch=name)
        guard.step("t", "same", subject=name)
    with pytest.raises(LoopDetected):
        guard.step("t", "same", branch="c")


@pytest.mark.parametrize(
    ("limit", "step"),
    [({"tokens": 30}, {"tokens": 10}), ({"cost": 0.3}, {"cost": 0.1}), ({"steps": 3}, {})],
)
def test_a_spent_budget_stays_spent_through_a_restart_and_a_raised_limit(limit, step, tmp_path):
    (name,), state = limit, tmp_path / "new folder" / "state"
    for number in range(3):
        Guard(**limit, state=state).step("t", number, **step)
    guard = Guard(**limit, state=state)
    assert getattr(guard.budget, name) == 0
    assert refusal(guard.step, "t", 3, **step) == name
    later = Guard(**{name: 1000}, state=state)
    assert refusal(later.step, "t", 4) == refusal(later.reserve) == name
    assert later.spent == (4, 4 * step.get("tokens", 0), 4 * Decimal(str(step.get("cost", 0))))


def test_a_step_is_charged_whatever_becomes_of_it():
    guard = Guard(rule="repeat")
    guard.step("t", 1, tokens=1)
    for error, data in ((LoopDetected, 1), (TypeError, object())):
        with pytest.raises(error):
            guard.step("t", data, tokens=1)
    assert guard.spent.tokens == 3


def test_reserving_first_makes_the_budget_a_cap_and_a_refusal_spends_nothing(tmp_path):
    async def run(guard):
        with suppress(BudgetExhausted):
            for number in count():
                await guard.reserve(tokens=400)
                guard.step("t", number, tokens=300)

    asyncio.run(run(guard := Guard(topology=rules(tmp_path, "[budget]\ntokens = 1000"))))
    assert guard.spent.tokens == 900
    guard.reserve(tokens=60)
    guard.reserve(tokens=60, top_up=True)
    assert refusal(guard.reserve, tokens=60) == "tokens"


@pytest.mark.parametrize("top_up", [False, True])
def test_each_thread_and_each_task_has_a_reservation_of_its_own(top_up):
    def fits(guard):
        with suppress(BudgetExhausted):
            return bool(guard.reserve(tokens=1000, top_up=top_up))
        return False

    def thread(number):
        granted = fits(guard)
        together.wait(30)
        guard.spend(tokens=1000 * granted)

    guard, together = Guard(tokens=3500), Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(thread, range(8)))
    assert guard.spent.tokens == 3000

    async def task(guard, spends):
        granted = fits(guard)
        if spends:
            guard.spend(tokens=1)
        await asyncio.sleep(0)
        return granted

    async def tasks(guard):
        first = await asyncio.gather(*(task(guard, spends) for spends in (0, 1, 0, 0)))
        return [*first, await task(guard, 0)]  # Those that ended hold nothing.

    assert asyncio.run(tasks(Guard(tokens=2500))) == [True, True, True, False, True]


def test_a_crash_keeps_its_reservation_and_its_steps_and_no_payload(tmp_path):
    script = (
        "import lockgroove, os, sys\n"
        "guard = lockgroove.Guard(tokens=100, state=sys.argv[1])\n"
        "for _ in range(3):\n"
        "    guard.step('t', 'private', subject='private', branch='private', tokens=10)\n"
        "guard.reserve(tokens=50)\n"
        "print({'confluent_kafka', 'faust', 'rocksdict'} & set(sys.modules), flush=True)\n"
        "os._exit(0)"
    )
    state = tmp_path / "state"
    assert subprocess.check_output([sys.executable, "-c", script, state], text=True) == "set()\n"
    assert not any(b"private" in file.read_bytes() for file in tmp_path.iterdir())
    with Guard(tokens=100, state=state) as guard:
        assert refusal(guard.reserve, tokens=21) == "tokens"
        guard.reserve(tokens=20)
        with pytest.raises(LoopDetected):
            guard.step("t", "private", subject="private", branch="private")
    Guard(tokens=100, state=state).reserve(tokens=20)


def test_guards_that_share_a_state_share_its_cap(tmp_path):
    def work(name):
        with Guard(tokens=1000, state=tmp_path / "state") as guard, suppress(BudgetExhausted):
            for number in count():
                guard.reserve(tokens=7)
                guard.step("t", number, branch=name, tokens=7)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, "abcd"))
    assert Guard(state=tmp_path / "state").spent == (142, 994, 0)


def test_a_state_that_cannot_be_read_is_an_error_and_is_left_alone(tmp_path):
    text, foreign, newer = (tmp_path / name for name in ("text", "foreign", "newer"))
    text.write_text("not a database" * 20)
    Guard(state=newer).close()
    for path, change in ((foreign, "CREATE TABLE t (x)"), (newer, "PRAGMA user_version = 2")):
        with closing(sqlite3.connect(path)) as file:
            file.execute(change)
    for path, said in ((text, "not a database"), (foreign, "another program"), (newer, "newer")):
        before = path.read_bytes()
        with pytest.raises(LockgrooveError, match=f"as a guard's state: .*{said}"):
            Guard(state=path)
        assert path.read_bytes() == before


def test_memory_and_the_file_are_bounded(tmp_path, monkeypatch):
    for module in ("core.judge.steps", "agents.ledger_file"):
        monkeypatch.setattr(f"lockgroove.{module}.REMEMBERED", 50)
    guard, numbers, sizes = Guard(state=tmp_path / "state"), count(), []
    tracemalloc.start()
    for _ in range(3):
        for _ in range(400):
            guard.step("t", number := next(numbers), branch=str(number // 3))
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 20_000
    assert accepted(guard, [*range(steps.REMEMBERED - 1)] * 5) == 3 * 49 - 1
    with closing(sqlite3.connect(tmp_path / "state")) as file:
        assert file.execute("SELECT count(*) FROM steps").fetchone() == (50,)


@pytest.mark.parametrize(
    "options",
    [{"tokens": -1}, {"cost": "nan"}, {"steps": 1.5}, {"rule": "relay"}, {"stall_after": 1}],
)
def test_a_bad_setting_is_named(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must be"):
        Guard(**options)


def test_a_state_in_the_home_folder_is_the_same_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Guard(state="~/state").close()
    assert (tmp_path / "state").is_file()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"a": null}', {"a": None}),
        ("[{'a': None}]", [{"a": None}]),
        *(
            (text, text)
            for text in ("[1] is a note", "{[1]: 2}", "[" * 9999, "[f()]", "1.0", "{\0")
        ),
    ],
)
def test_a_result_is_parsed_only_if_it_spells_an_object_or_a_list(text, value):
    assert parse_result(text) == value


@pytest.mark.parametrize(
    ("parse", "form"),
    [(parse_arguments, "[{}]"), (parse_result, "[{}]"), (parse_result, " [\r\n'é', {}, None]")],
)
def test_numbers_are_equal_by_value_even_where_a_float_would_round_them(parse, form):
    def read(number):
        return parse(form.format(number))

    assert 1.5 in read("1.50")
    assert read("1.000000000000000001") == read("1.00000000000000000100")
    for one, other in (
        ("1.000000000000000001", "1.000000000000000002"),
        ("9007199254740992.0", "9007199254740993.0"),
        ("1e999", "2e999"),
        ("1e-999", "0.0"),
        ("1e" + "9" * 30, "2e" + "9" * 30),
    ):
        assert read(one) == read(one) != read(other)


def test_an_integer_too_long_to_write_in_decimal_is_still_compared():
    one, other = (value_hash(parse_result(f"[0x{digit * 5000}]")) for digit in "ef")
    assert one != other
