"""An application: handlers for some of a topology's wirings."""

import asyncio
import inspect
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial
from os import PathLike
from threading import Event as Flag
from typing import Any, TypeVar

import structlog

from lockgroove.core.model.durations import parse_duration
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Topology
from lockgroove.jobs import Kafka
from lockgroove.jobs.stores import LoopStore
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.control import Controls, NoDeploymentError
from lockgroove.kafka.messages import wall_clock
from lockgroove.kafka.sender import Sender
from lockgroove.kafka.settings import wiring_role
from lockgroove.process.logs import configure_logging
from lockgroove.runtime.caller import Caller
from lockgroove.runtime.claimant import Claimant
from lockgroove.runtime.cooldowns import Cooldowns
from lockgroove.runtime.dispatcher import Dispatcher
from lockgroove.runtime.handler import Function, Handler, finish_on
from lockgroove.runtime.source import Source, require_wiring
from lockgroove.topology import find_topology

F = TypeVar("F", bound=Function)
log = structlog.get_logger()


class App:
    def __init__(
        self,
        topology: str | PathLike[str] | Topology | None = None,
        *,
        bootstrap: str | None = None,
        kafka: Mapping[str, Any] | None = None,
    ) -> None:
        """`topology` and `bootstrap` default to LOCKGROOVE_TOPOLOGY and LOCKGROOVE_BOOTSTRAP.

        `kafka` holds further librdkafka settings.
        """
        self.topology = find_topology(topology)
        self.handlers: dict[str, Handler] = {}
        self._bootstrap = bootstrap
        self._kafka = kafka

    def handler(
        self,
        wiring: str,
        *,
        consumes: Iterable[str] = (),
        retries: int = 3,
        backoff: str = "500ms",
        concurrency: int = 1,
    ) -> Callable[[F], F]:
        """Make a plain or async function of `(event, call)` the handler of a wiring.

        A call that raises is tried `retries` more times, after `backoff` and then twice as long
        each time. `concurrency` calls run at once; events with one key keep their order.
        """
        require_wiring(self.topology, wiring, "handler")
        patterns = (consumes,) if isinstance(consumes, str) else tuple(consumes)
        if not (patterns or self.topology.wirings[wiring].consumes):
            raise LockgrooveError(
                f"{wiring} does not declare which events it receives; set `consumes` on "
                f"wirings.{wiring}"
            )
        if wiring in self.handlers:
            raise LockgrooveError(f"{wiring} has a handler already")
        if retries < 0 or concurrency < 1:
            raise LockgrooveError("`retries` must be at least 0, and `concurrency` at least 1")

        def register(function: F) -> F:
            _check_signature(wiring, function)
            wait = parse_duration(backoff)
            self.handlers[wiring] = Handler(wiring, function, patterns, retries, wait, concurrency)
            return function

        return register

    def source(self, wiring: str) -> Source:
        return Source(self.topology, wiring, self._cluster(wiring))

    def run(self) -> None:
        """Serve until SIGTERM or Ctrl-C. Calls that are running finish first."""
        if not structlog.is_configured():
            configure_logging()

        async def main() -> None:
            stop = asyncio.Event()
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            await self.serve(stop)

        try:
            asyncio.run(main())
        except LockgrooveError as error:
            sys.exit(f"error: {error}")

    async def serve(self, stop: asyncio.Event | None = None) -> None:
        """Serve on the running loop, until `stop` is set or the task is cancelled."""
        if not self.handlers:
            raise LockgrooveError("the app has no handlers; add one with @app.handler(WIRING)")
        loop, stop, stopping = asyncio.get_running_loop(), stop or asyncio.Event(), Flag()
        clusters, names = (
            {one: self._cluster(one) for one in self.handlers},
            Names(self.topology.name),
        )
        if not await self._await_policy(next(iter(clusters.values())), names, stop):
            return

        def open_store(wiring: str) -> LoopStore:
            where = Kafka(
                self.topology,
                bootstrap=self._bootstrap,
                kafka=self._kafka,
                role=wiring_role(wiring),
            )
            return stores.enter_context(where.open(wiring, create=True))

        stores, cooldowns = ExitStack(), Cooldowns(open_store, wall_clock)
        feeders: list[Dispatcher | Claimant] = []
        for handler in self.handlers.values():
            cluster = clusters[handler.wiring]
            caller = Caller(
                Sender(cluster), partial(finish_on, loop), cooldowns, copy_context().copy
            )
            shared = handler, cluster, names, caller, stopping
            feeders.append(await asyncio.to_thread(Dispatcher, *shared))
            feeders.append(await asyncio.to_thread(Claimant, *shared))
        with stores, ThreadPoolExecutor(len(feeders)) as threads:
            running = [loop.run_in_executor(threads, one.run) for one in feeders]
            try:
                announced = False
                while not (stop.is_set() or any(one.done() for one in running)):
                    if not announced and all(one.ready for one in feeders):
                        log.info("ready", wirings=list(self.handlers))
                        announced = True
                    await asyncio.sleep(0.05)
            finally:
                stopping.set()
                await asyncio.wait([asyncio.gather(*running, return_exceptions=True)])
        for one in running:
            one.result()

    def _cluster(self, wiring: str) -> Cluster:
        """Each wiring has clients of its own, as each may have its own credentials."""
        return Cluster(self._bootstrap, self._kafka, role=wiring_role(wiring), verbose=True)

    async def _await_policy(self, cluster: Cluster, names: Names, stop: asyncio.Event) -> bool:
        def obstacle() -> str | None:
            try:
                with Controls.of_deployment(cluster, names) as controls:
                    unknown = [
                        wiring
                        for wiring in self.handlers
                        if wiring not in controls.handler_policy(wiring).topology.wirings
                    ]
            except NoDeploymentError as error:
                return str(error)
            return (
                f"the policy has no wiring {unknown[0]}; run `lockgroove apply`"
                if unknown
                else None
            )

        told = None
        while (waiting_for := await asyncio.to_thread(obstacle)) and not stop.is_set():
            if waiting_for != told:
                log.warning("waiting", why=waiting_for)
            told = waiting_for
            await asyncio.sleep(0.5)
        return not stop.is_set()


def _check_signature(wiring: str, function: Function) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise LockgrooveError(
            f"the handler of {wiring} must not be a generator; send events with call.emit()"
        )
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        raise LockgrooveError(f"the handler of {wiring} must take (event, call)") from None
