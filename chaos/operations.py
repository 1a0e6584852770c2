"""What the operator does while the traffic flows: new policies, releases and a rolling upgrade."""

import json
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from chaos import topologies
from chaos.plots import EVENTS_BUDGET
from chaos.processes import Service
from chaos.traffic import Traffic

if TYPE_CHECKING:
    from chaos.deployment import Deployment

_RELEASE_EVERY = 15.0
_HUNG_AFTER = 30.0  # The first release can hang when a broker goes away.


class Operator:
    def __init__(self, deployment: "Deployment", traffic: Traffic) -> None:
        self._deployment, self._traffic, self._clock = deployment, traffic, deployment.clock
        self._judged, self._parked = 0, 0
        self._last_verdict = self._last_release = time.monotonic()

    def run(self, events: int) -> None:
        """Each step comes at its share of the traffic. Returns once that has played out."""
        deployment, traffic = self._deployment, self._traffic
        workers = [worker.service for worker in deployment.workers]
        steps: list[tuple[float, Callable[[], None]]] = [
            (0.10, partial(self._allow, EVENTS_BUDGET + 2)),
            (0.15, partial(self._install, *deployment.handlers)),
            *((0.20 + 0.05 * n, partial(self._install, one)) for n, one in enumerate(workers)),
            (0.35, self._upgrade),
            (0.55, partial(self._allow, EVENTS_BUDGET)),
            (0.65, self._rename),
            (0.80, partial(self._allow, EVENTS_BUDGET + 2)),
        ]
        for share, step in steps:
            self._work_until(partial(self._is_due, share * events))
            step()
        self._work_until(lambda: traffic.is_idle)

    def release_all(self) -> None:
        """A release can trip the switch again, and so park what it has just released."""
        while self._release():
            pass

    def wake_sleepers(self) -> None:
        """Shorter lifetimes spare the run from waiting for its last lineages to expire."""
        for key in ("retention", "token_lifetime"):
            self._deployment.apply(self._deployment.settings | {key: "1s"})
            self._clock.sleep(1.1)
            self._traffic.wake(key)
            self._clock.wait_for("the sleepers' verdicts", lambda: self._traffic.is_idle)

    def _work_until(self, condition: Callable[[], bool]) -> None:
        def is_over() -> bool:
            is_rested = time.monotonic() - self._last_release > _RELEASE_EVERY
            if is_rested and self._traffic.parked > self._parked:
                self._release()
            return condition()

        self._clock.wait_for("the operator's next step", is_over)

    def _is_due(self, verdicts: float) -> bool:
        traffic, now = self._traffic, time.monotonic()
        if traffic.judged != self._judged:
            self._judged, self._last_verdict = traffic.judged, now
        is_hung = not traffic.is_upgraded and now - self._last_verdict > _HUNG_AFTER
        return traffic.judged >= verdicts or traffic.is_idle or is_hung

    def _release(self) -> int:
        self._parked = self._traffic.parked
        answer = self._deployment.command("wiring", "resume", "flapper", "--release", "--json")
        self._last_release = time.monotonic()
        return int(json.loads(answer)["released"])

    def _allow(self, events: int) -> None:
        self._say(f"apply budget.events = {events}")
        self._deployment.apply(topologies.with_events(self._deployment.settings, events))

    def _rename(self) -> None:
        self._say("rename editor")
        self._deployment.apply(topologies.renamed(self._deployment.settings, "editor", "reviser"))

    def _upgrade(self) -> None:
        deployment = self._deployment
        self._install(deployment.spare.service)
        self._say("apply --upgrade")
        deployment.apply(topologies.upgraded(deployment.settings), "--upgrade")
        self._traffic.is_upgraded = True
        self._install(*deployment.handlers)  # They now have one more wiring to serve.

    def _install(self, *services: Service) -> None:
        """Restarts each in turn on this release, whatever a fault is doing to it."""
        for service in services:
            self._say(f"restart {service.name}")
            service.environment = service.environment | self._deployment.this_release
            for number in (signal.SIGTERM, signal.SIGKILL):
                if service.restart(number).wait(_HUNG_AFTER):
                    break

    def _say(self, step: str) -> None:
        print(f"{self._clock.elapsed:6.0f} s {self._traffic.judged:>10,} verdicts  ({step})")
