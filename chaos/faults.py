"""The faults, and when each strikes. Each one heals what it broke before it returns."""

import signal
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from random import Random
from threading import Event, Lock
from typing import NamedTuple

from chaos.cluster import NODES, Brokers
from chaos.deployment import SESSION_TIMEOUT, TRANSACTION_TIMEOUT, Deployment, Worker
from chaos.processes import Service
from chaos.traffic import Traffic

_JAVA_ON_SIGTERM = 128 + signal.SIGTERM


class Blow(NamedTuple):
    """One fault's own dice, and how it says that it is about to strike."""

    random: Random
    announce: Callable[[Service], None]


class Faults:
    def __init__(self, deployment: Deployment, brokers: Brokers, kinds: list[str]) -> None:
        self._kinds = kinds
        self._deployment, self._brokers, self._clock = deployment, brokers, deployment.clock
        self._one_broker = Lock()
        self.healed: Counter[str] = Counter()

    def strike(self, traffic: Traffic, seed: int, events: int, count: int) -> None:
        """Each fault strikes part of the way through its own share of the traffic.

        The next does not wait for it to heal unless it has the same victim, so faults overlap.
        """
        random, clock = Random(f"faults {seed}"), self._clock
        running: list[Future[None]] = []
        with ThreadPoolExecutor(len(KINDS)) as threads:
            try:
                for number, kind in enumerate(self._deal(random, count)):
                    share, struck = events / (count + 1), Event()
                    moment = (number + random.uniform(0.1, 0.7)) * share
                    announce = partial(self._announce, traffic, (number + 1) * share, moment)
                    blow = Blow(Random(random.random()), partial(announce, kind, struck))
                    running.append(threads.submit(self._run, kind, blow))
                    clock.wait_for(f"{kind} to strike", struck.is_set)
                traffic.allowed = events
                clock.wait_for("the faults to heal", lambda: all(one.done() for one in running))
            except BaseException:
                failures = [one.exception() for one in running if one.done()]
                clock.stop()
                for failure in filter(None, failures):
                    raise failure from None
                raise
        for fault in running:
            fault.result()

    def _deal(self, random: Random, count: int) -> list[str]:
        """Every kind comes once before any comes again."""
        kinds: list[str] = []
        while len(kinds) < count:
            kinds += random.sample(self._kinds, len(self._kinds))
        return kinds[:count]

    def _run(self, kind: str, blow: Blow) -> None:
        try:
            KINDS[kind](self, blow)
        except BaseException:
            self._clock.stop()
            raise
        self.healed[kind] += 1

    def _announce(
        self,
        traffic: Traffic,
        share_ends: float,
        moment: float,
        kind: str,
        struck: Event,
        victim: Service,
    ) -> None:
        """The share is let go only once the victim is chosen, so that it is in flight."""
        clock, traffic.allowed = self._clock, share_ends
        clock.wait_for(f"{moment:.0f} verdicts", lambda: traffic.judged >= moment, 0.01)
        print(f"{clock.elapsed:6.0f} s {traffic.judged:>10,} verdicts  {kind} {victim.name}")
        struck.set()

    @contextmanager
    def _striking(self, victim: Service, blow: Blow) -> Iterator[None]:
        with victim.under_fault:
            self._deployment.wait_until_ready(victim)
            blow.announce(victim)
            yield
            victim.start()
            self._deployment.wait_until_ready(victim)

    @contextmanager
    def _a_worker(self, blow: Blow) -> Iterator[Worker]:
        worker = blow.random.choice(self._deployment.workers)
        with self._striking(worker.service, blow):
            yield worker

    def _kill_worker(self, blow: Blow) -> None:
        with self._a_worker(blow) as worker:
            worker.service.kill()

    def _freeze_worker(self, blow: Blow) -> None:
        with self._a_worker(blow) as worker:
            worker.service.send(signal.SIGSTOP)
            # Some thaw with their transaction still open, and some after it has timed out.
            self._clock.sleep(blow.random.uniform(SESSION_TIMEOUT + 1, TRANSACTION_TIMEOUT + 3))
            worker.service.send(signal.SIGCONT)
            self._clock.sleep(1)

    def _wipe_state(self, blow: Blow) -> None:
        with self._a_worker(blow) as worker:
            worker.service.kill()
            worker.disk.wipe()

    def _damage_state(self, blow: Blow, pattern: str, truncate: bool | None = None) -> None:
        with self._a_worker(blow) as worker:
            truncate = blow.random.random() < 0.5 if truncate is None else truncate
            # A clean stop writes the memtables out, so that there are tables to damage.
            self._deployment.stop(worker.service)
            while not worker.disk.damage(pattern, blow.random, truncate=truncate):
                self._run_a_while(worker.service)  # It had yet to be given a partition.
                self._deployment.stop(worker.service)

    def _fill_disk(self, blow: Blow) -> None:
        with self._a_worker(blow) as (_, service, disk), disk.full(service):
            self._clock.sleep(1)
            # It may have had no need of its disk yet, but stopping and starting both write.
            self._deployment.stop(service)
            self._run_a_while(service)

    def _run_a_while(self, worker: Service) -> None:
        """A worker may be ready a rebalance or two before it gets any partition."""
        exits = len(worker.exits)
        worker.start()
        self._clock.wait_for(
            f"{worker.name} to start", lambda: worker.ready or len(worker.exits) > exits
        )
        self._clock.sleep(3)

    def _restart_broker(self, blow: Blow, *, cleanly: bool) -> None:
        with self._one_broker:  # With two away there is no quorum, and all just waits.
            broker = blow.random.choice(self._brokers.nodes)
            blow.announce(broker)
            if cleanly:
                self._deployment.stop(broker, clean_status=_JAVA_ON_SIGTERM)
            else:
                broker.kill()
            self._clock.sleep(blow.random.uniform(0, 3))
            broker.start()
            self._brokers.wait_until_whole()

    def _cut_network(self, blow: Blow, *, brokers: int, silently: bool) -> None:
        """Some cuts end before the worker's session does, and some outlast every timeout."""
        with self._a_worker(blow) as worker:
            proxies = blow.random.sample(self._brokers.routes[worker.number].proxies, brokers)
            for proxy in proxies:
                proxy.send(signal.SIGSTOP) if silently else proxy.kill()
            self._clock.sleep(blow.random.uniform(2, 2.5 * TRANSACTION_TIMEOUT))
            for proxy in proxies:
                proxy.send(signal.SIGCONT) if silently else proxy.start()
            self._clock.sleep(1)

    def _scale_out(self, blow: Blow) -> None:
        spare = self._deployment.spare.service
        with spare.under_fault:
            blow.announce(spare)
            spare.start()
            self._deployment.wait_until_ready(spare)
            self._clock.sleep(blow.random.uniform(2, 6))
            self._deployment.stop(spare)

    def _scale_in(self, blow: Blow) -> None:
        with self._a_worker(blow) as worker:
            self._deployment.stop(worker.service)
            self._clock.sleep(blow.random.uniform(2, 6))

    def _kill_handler(self, blow: Blow) -> None:
        replica = blow.random.choice(self._deployment.handlers)
        with self._striking(replica, blow):
            replica.kill()


KINDS: dict[str, Callable[[Faults, Blow], None]] = {
    "kill-worker": Faults._kill_worker,
    "freeze-worker": Faults._freeze_worker,
    "wipe-state": Faults._wipe_state,
    "overwrite-sst": partial(Faults._damage_state, pattern="*.sst", truncate=False),
    "truncate-sst": partial(Faults._damage_state, pattern="*.sst", truncate=True),
    "damage-manifest": partial(Faults._damage_state, pattern="MANIFEST-*"),
    "damage-current": partial(Faults._damage_state, pattern="CURRENT"),
    "fill-disk": Faults._fill_disk,
    "restart-broker": partial(Faults._restart_broker, cleanly=True),
    "kill-broker": partial(Faults._restart_broker, cleanly=False),
    "cut-network": partial(Faults._cut_network, brokers=NODES, silently=True),
    "cut-one-broker": partial(Faults._cut_network, brokers=1, silently=True),
    "reset-network": partial(Faults._cut_network, brokers=NODES, silently=False),
    "scale-out": Faults._scale_out,
    "scale-in": Faults._scale_in,
    "kill-handler": Faults._kill_handler,
}
