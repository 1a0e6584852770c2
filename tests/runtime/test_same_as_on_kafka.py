"""`Driver` and real Kafka give the same results for one table of handler cases."""

import pytest

from lockgroove import App
from lockgroove.core.model.names import Names
from lockgroove.kafka.control import Controls
from lockgroove.kafka.switches import set_switch
from lockgroove.testing import Driver
from lockgroove.topology import parse_topology
from tests.support.handler_cases import CASES, TOPOLOGY, add_handlers
from tests.support.memory import event
from tests.support.programs import eventually


class InMemory:
    def __init__(self, folder):
        self.driver = Driver(
            add_handlers(App(parse_topology(TOPOLOGY)), folder), raise_errors=False
        )

    def send(self, type, data, **attributes):
        self.driver.send("start", type, data, **attributes)

    def switch(self, wiring, stopped):
        (self.driver.stop if stopped else self.driver.resume)(wiring)

    def until(self, condition):
        for _ in range(600):
            if condition():
                return
            self.driver.advance("100ms")

    def verdicts(self):
        return self.driver._deployment.verdicts


class OnKafka:
    def __init__(self, site):
        self.site = site
        site.worker().ready()
        calls = str(site.folder)
        self.handlers = site.python("-m", "tests.support.handler_cases", CALLS=calls).ready()

    def send(self, type, data, **attributes):
        self.site.send_all("start", [event(type, data, **attributes)])

    def switch(self, wiring, stopped):
        with Controls.of_deployment(self.site.cluster, Names(self.site.names.prefix)) as controls:
            set_switch(controls, wiring, stopped=stopped, by="test", why="")
        self.handlers.wait_for(f"{'paused' if stopped else 'resumed'} wiring={wiring}\n")

    def until(self, condition):
        eventually(condition)

    def verdicts(self):
        return self.site.verdicts()


def play(name, world, folder):
    case = CASES[name]

    def calls():
        return (folder / name).read_text().split()

    def outcomes():
        own = (one for one in world.verdicts() if one.verdict.wiring == name)
        verdicts = (one.verdict for one in sorted(own, key=lambda one: one.record.offset))
        return [one.reason or ("paced" if one.not_before else one.verdict) for one in verdicts]

    for step in case.steps:
        if isinstance(step, dict):
            type = f"page.{name}" if "page" in step else name
            world.send(type, step, key=step["key"], subject=step.get("subject", "s"))
        elif isinstance(step, int):
            world.until(lambda count=step: len(calls()) >= count)
        elif step == "parked":
            world.until(outcomes)
        else:
            if step == "resume":  # What was sent during the pause has not been handled.
                assert "2/1" not in calls()
            world.switch(name, stopped=step == "stop")
    world.until(
        lambda: (
            len(calls()) >= len(case.calls.split())
            and len(outcomes()) >= len(case.outcomes.split())
        )
    )
    return lambda: (" ".join(calls()), " ".join(outcomes()))


@pytest.mark.parametrize("name", CASES)
def test_in_the_driver(name, tmp_path):
    world = InMemory(tmp_path)
    result = play(name, world, tmp_path)
    world.driver.advance("1h")
    assert result() == (CASES[name].calls, CASES[name].outcomes)


def test_on_kafka(deploy):
    site = deploy(TOPOLOGY)
    world = OnKafka(site)
    results = {name: play(name, world, site.folder) for name in CASES}
    world.handlers.stop()
    assert {name: result() for name, result in results.items()} == {
        name: (case.calls, case.outcomes) for name, case in CASES.items()
    }
