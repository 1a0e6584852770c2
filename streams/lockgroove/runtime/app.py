"""An application: handlers for some of a topology's wirings."""

import asyncio
import inspect
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from contextvars import copy_context
from datetime import timedelta
from functools import partial
from os import PathLike
from threading import Event as Flag
from typing import Any, TypeVar

import structlog

from lockgroove.core.model.durations import LONGEST, SECOND, parse_duration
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
from lockgroove.runtime.caller import GRACE, Caller
from lockgroove.runtime.claimant import Claimant
from lockgroove.runtime.cooldowns import Cooldowns
from lockgroove.runtime.dispatcher import Dispatcher
from lockgroove.runtime.exhaustion import HOOKS_NEED_VERSION_2, Hook, HookFunction
from lockgroove.runtime.handler import Function, Handler, finish_on
from lockgroove.runtime.hook_runner import HookRunner
from lockgroove.runtime.listener import Listener
from lockgroove.runtime.source import Source, require_wiring
from lockgroove.topology import find_topology

F = TypeVar("F", bound=Function)
H = TypeVar("H", bound=HookFunction)
Duration = str | float | timedelta
"""Such as "90s", or a number of seconds."""

Feeder = Dispatcher | Claimant | HookRunner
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
        self.hooks: dict[str, Hook] = {}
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
        timeout: Duration | None = None,
    ) -> Callable[[F], F]:
        """Make a plain or async function of `(event, call)` the handler of a wiring.

        A call that raises is tried `retries` more times, after `backoff` and then twice as long
        each time. `concurrency` calls run at once; events with one key keep their order.
        A try that takes longer than `timeout` fails.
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
        limit = None if timeout is None else _milliseconds("timeout", timeout, least=1)

        def register(function: F) -> F:
            _check_signature(f"the handler of {wiring}", function, "event", "call")
            self.handlers[wiring] = Handler(
                wiring,
                function,
                patterns,
                retries,
                _milliseconds("backoff", backoff, least=0),
                concurrency,
                limit,
            )
            return function

        return register

    def on_exhausted(
        self, wiring: str, *, retries: int = 3, backoff: str = "500ms"
    ) -> Callable[[H], H]:
        """Have a plain or async function of `(exhaustion)` called when a lineage stops.

        It is called for each lineage that the wiring started, or took part in.
        """
        require_wiring(self.topology, wiring, None)
        if wiring in self.hooks:
            raise LockgrooveError(f"{wiring} has an `on_exhausted` hook already")
        if retries < 0:
            raise LockgrooveError("`retries` must be at least 0")

        def register(function: H) -> H:
            _check_signature(f"the `on_exhausted` hook of {wiring}", function, "exhaustion")
            names = self.topology.names_of(wiring)
            self.hooks[wiring] = Hook(
                wiring, function, retries, _milliseconds("backoff", backoff, least=0), names
            )
            return function

        return register

    def source(self, wiring: str) -> Source:
        return Source(self.topology, wiring, self._cluster(wiring))

    def run(self, *, grace: Duration = GRACE) -> None:
        """Serve until SIGTERM or Ctrl-C. Calls that are running then get `grace` to finish."""
        if not structlog.is_configured():
            configure_logging()

        async def main() -> None:
            stop = asyncio.Event()
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            await self.serve(stop, grace=grace)

        try:
            asyncio.run(main())
        except LockgrooveError as error:
            sys.exit(f"error: {error}")

    async def serve(self, stop: asyncio.Event | None = None, *, grace: Duration = GRACE) -> None:
        """Serve on the running loop, until `stop` is set or the task is cancelled."""
        seconds = _milliseconds("grace", grace, least=0) / SECOND
        if not (self.handlers or self.hooks):
            raise LockgrooveError("the app has no handlers; add one with @app.handler(WIRING)")
        loop, stop, stopping = asyncio.get_running_loop(), stop or asyncio.Event(), Flag()
        clusters, names = (
            {one: self._cluster(one) for one in (*self.handlers, *self.hooks)},
            Names(self.topology.name),
        )
        if not await self._await_policy(next(iter(clusters.values())), names, stop):
            return

        def open_store(name: str) -> LoopStore:
            wiring = self.topology.renames().get(name, name)
            where = Kafka(
                self.topology,
                bootstrap=self._bootstrap,
                kafka=self._kafka,
                role=wiring_role(wiring),
            )
            return stores.enter_context(where.open(name, create=True))

        stores, cooldowns = ExitStack(), Cooldowns(open_store, wall_clock)
        feeders: list[Feeder] = []
        finish, context = partial(finish_on, loop), copy_context().copy

        def open_feeders(opened: ExitStack) -> None:
            def add(feeder: Feeder) -> None:
                feeders.append(opened.enter_context(closing(feeder)))

            for handler in self.handlers.values():
                cluster = clusters[handler.wiring]
                sender = Sender(cluster)
                listener = Listener(cluster, names, handler.wiring, sender)
                stores.callback(listener.close)
                caller = Caller(sender, finish, cooldowns, context, listener)
                shared = handler, cluster, names, caller, stopping, seconds
                add(Dispatcher(*shared, listener=listener))
                add(Claimant(*shared))
            for hook in self.hooks.values():
                add(HookRunner(hook, clusters[hook.wiring], names, finish, context, stopping))

        with ExitStack() as unless_started:  # Once they run, the feeders close themselves.
            unless_started.push(stores)
            opening = asyncio.ensure_future(asyncio.to_thread(open_feeders, unless_started))
            try:
                await asyncio.shield(opening)
            finally:  # Cancelling does not stop a thread, and what it opens must be closed.
                await asyncio.wait([opening])
            unless_started.pop_all()
        with stores, ThreadPoolExecutor(len(feeders)) as threads:
            running = [loop.run_in_executor(threads, one.run) for one in feeders]
            try:
                announced = False
                while not (stop.is_set() or any(one.done() for one in running)):
                    if not announced and all(one.ready for one in feeders):
                        log.info("ready", wirings=list(clusters))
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
                        for wiring in (*self.handlers, *self.hooks)
                        if wiring not in controls.handler_policy(wiring).topology.wirings
                    ]
                    if self.hooks and not controls.handler_policy(None).version.stops_calls:
                        raise LockgrooveError(HOOKS_NEED_VERSION_2)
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


def _milliseconds(name: str, duration: Duration, *, least: int) -> int:
    try:
        if isinstance(duration, str):
            return parse_duration(duration)
    except ValueError as error:
        raise LockgrooveError(f"`{name}`: {error}") from None
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not (isinstance(seconds, int | float) and least <= seconds * SECOND <= LONGEST):
        raise LockgrooveError(f'`{name}` must be a duration such as "90s", or a number of seconds')
    return round(seconds * SECOND)


def _check_signature(what: str, function: Callable[..., object], *parameters: str) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        fix = "; send events with call.emit()" * ("call" in parameters)
        raise LockgrooveError(f"{what} must not be a generator{fix}")
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        raise LockgrooveError(f"{what} must take ({', '.join(parameters)})") from None
