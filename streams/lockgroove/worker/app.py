"""The Faust app: five agents, four tables and a timer."""

import asyncio
import logging
import signal
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Any, cast

import faust
import mode
import structlog
from confluent_kafka import KafkaException
from faust.app.base import BootStrategy as FaustBootStrategy

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Topology
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.prefetched import Batch
from lockgroove.process.gc_tuning import tune_garbage_collector
from lockgroove.process.http_server import Address
from lockgroove.process.logs import where_raised
from lockgroove.process.open_files import raise_open_file_limit
from lockgroove.storage.rocksdb import DamagedStateError
from lockgroove.worker import endpoints, startup, ticker
from lockgroove.worker.delivering import DeliverRunner
from lockgroove.worker.joining import JoinRunner
from lockgroove.worker.judging import JudgeRunner
from lockgroove.worker.keys import read_secrets
from lockgroove.worker.metrics import Metrics
from lockgroove.worker.runner import Context, Runner
from lockgroove.worker.stamping import StampRunner
from lockgroove.worker.table import StagedTable
from lockgroove.worker.watching import WatchRunner

BATCH_SIZE = 2000
_STUCK_AFTER = 180.0

log = structlog.get_logger()


class Batches(faust.Channel[Batch]):
    """A channel that fetches a batch only when its agent asks for one."""

    def __init__(self, app: faust.App, *, runner: Runner, **options: Any) -> None:
        super().__init__(app, **options)
        self.runner = runner

    def _clone_args(self) -> Mapping[str, Any]:
        return {**super()._clone_args(), "runner": self.runner}

    async def __anext__(self) -> Any:
        batch = await self.runner.on_thread(self.runner.pull)
        if batch is None:
            raise StopAsyncIteration
        return batch


class WorkerApp(faust.App):
    class BootStrategy(FaustBootStrategy):
        # Faust's own consumer, producer and recovery stay off, and so does its web server,
        # which would serve the tables on every interface.
        enable_kafka = False
        enable_web = False


class Worker:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._failure: BaseException | None = None
        self.app = WorkerApp(
            context.names.prefix,
            broker="confluent://",  # never dialled; any other scheme would import aiokafka
            store="lockgroove://",
            datadir=context.folder,
            tabledir=context.folder,
            Table=StagedTable,
            agent_supervisor=mode.CrashingSupervisor,
        )
        self.app.finalize()
        judge = JudgeRunner(context, self._table("lineages"))
        join, watch = (
            JoinRunner(context, self._table("joins")),
            WatchRunner(context, self._table("alarms")),
        )
        deliver = DeliverRunner(context, self._table("outbox"))
        self.runners = [StampRunner(context, judge.share), join, judge, deliver, watch]
        self._finished = [self._add_agent(runner) for runner in self.runners]
        self._ticker, self._ticking = ticker.Ticker(context), asyncio.Lock()

        async def tick() -> None:
            async with self._ticking:
                try:
                    await asyncio.to_thread(self._ticker.tick, judge.due, join.due)
                except (KafkaException, LockgrooveError) as error:
                    log.warning(
                        "could not trigger state expiry; will retry on the next tick",
                        error=str(error),
                    )

        self.app.timer(ticker.INTERVAL)(tick)

    @property
    def ready(self) -> bool:
        return not self._context.stopping.is_set() and all(runner.ready for runner in self.runners)

    @property
    def healthy(self) -> bool:
        return all(
            time.monotonic() - runner.last_progress < _STUCK_AFTER for runner in self.runners
        )

    async def run(self, url: str) -> None:
        """Run until told to stop, or until any stage fails. The current batch is finished first."""
        stopping = self._context.stopping
        try:
            await self._serve(url)
        finally:
            # A consumer that is left in its group keeps the process from ending.
            stopping.set()
            await asyncio.gather(*(runner.on_thread(runner.close) for runner in self.runners))
            self._ticker.close()
        if self._failure:
            raise self._failure

    async def _serve(self, url: str) -> None:
        stopping = self._context.stopping
        await asyncio.gather(*(runner.on_thread(runner.open) for runner in self.runners))
        await self.app.start()
        while not (self.ready or stopping.is_set()):  # noqa: ASYNC110 (set from other threads)
            await asyncio.sleep(0.05)
        if self.ready:
            log.info("ready", worker=self._context.worker_id, http=url)
        await asyncio.gather(*(finished.wait() for finished in self._finished))
        async with self._ticking:
            await self.app.stop()

    def _table(self, name: str) -> StagedTable:
        return cast("StagedTable", self.app.Table(name))

    def _add_agent(self, runner: Runner) -> asyncio.Event:
        finished = asyncio.Event()

        async def agent(batches: AsyncIterator[Batch]) -> None:
            try:
                async for batch in batches:
                    await _take(runner, batch)
            except Exception as error:
                # A bad record is a verdict, so this is a fault of ours or of the cluster's.
                # Skipping the batch would lose it: the process ends instead.
                self._failure = self._failure or _without_payload(error, runner)
            finally:
                self._context.stopping.set()
                finished.set()

        self.app.agent(Batches(self.app, runner=runner), name=runner.name)(agent)  # type: ignore[arg-type]
        return finished


async def _take(runner: Runner, batch: Batch) -> None:
    try:
        if runner.waits_on_io:
            outputs = await runner.on_thread(runner.process, batch)
        else:
            outputs = runner.process(batch)
        await runner.on_thread(runner.commit, batch, outputs)
    except DamagedStateError as damage:
        await runner.on_thread(runner.rebuild, damage)


def _without_payload(error: Exception, runner: Runner) -> Exception:
    if isinstance(error, LockgrooveError | KafkaException | OSError):
        return error
    # rocksdict raises a bare Exception, whose message is RocksDB's own.
    said = str(error) if type(error) is Exception else type(error).__name__
    return LockgrooveError(f"the {runner.name} stage failed: {said} at {where_raised(error)}")


def run_worker(
    topology: Topology,
    bootstrap: str,
    data_dir: Path,
    *,
    http: Address | None = None,
    batch_size: int = BATCH_SIZE,
) -> None:
    secrets, stopping = read_secrets(), Event()
    raise_open_file_limit()
    for name in ("faust", "mode"):
        logging.getLogger(name).setLevel(logging.ERROR)
    cluster, folder = (
        Cluster(bootstrap, role="worker", verbose=True),
        data_dir.absolute() / topology.name,
    )
    workers: list[Worker] = []
    probes = {
        "/healthz": lambda: all(worker.healthy for worker in workers),
        "/readyz": lambda: any(worker.ready for worker in workers),
    }
    metrics = Metrics()
    with ExitStack() as stack:
        # Until a batch can be in hand, there is nothing to finish.
        signal.signal(signal.SIGTERM, _exit_cleanly)
        worker_id = stack.enter_context(startup.claim(folder))
        url = stack.enter_context(endpoints.serve(http, metrics.registry, probes))
        keyring, limit = startup.join(cluster, topology, secrets)
        names = Names(topology.name)
        context = Context(
            cluster, names, keyring, limit, worker_id, folder, batch_size, metrics, stopping
        )

        async def main() -> None:
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, stopping.set)
            workers.append(Worker(context))
            tune_garbage_collector()
            await workers[0].run(url)

        asyncio.run(main())
    log.info("stopped")


def _exit_cleanly(*_: object) -> None:
    raise SystemExit(0)
