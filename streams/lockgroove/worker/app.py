"""The Faust app: four agents, three tables and a timer."""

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

from lockgroove.core.errors import LockgrooveError
from lockgroove.core.names import Names
from lockgroove.core.topology import Topology
from lockgroove.garbage import spare_the_collector
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.inbox import Batch
from lockgroove.logs import where_raised
from lockgroove.serving import Address
from lockgroove.worker import endpoints, startup, ticker
from lockgroove.worker.joining import JoinStage
from lockgroove.worker.judging import JudgeStage
from lockgroove.worker.keys import read_secrets
from lockgroove.worker.metrics import Metrics
from lockgroove.worker.replica import DamagedStateError
from lockgroove.worker.stage import Context, Stage
from lockgroove.worker.stamping import StampStage
from lockgroove.worker.table import StagedTable
from lockgroove.worker.watching import WatchStage

BATCH_SIZE = 2000
_STUCK_AFTER = 180.0

log = structlog.get_logger()


class Batches(faust.Channel[Batch]):
    """A channel that fetches a batch only when its agent asks for one."""

    def __init__(self, app: faust.App, *, stage: Stage, **options: Any) -> None:
        super().__init__(app, **options)
        self.stage = stage

    def _clone_args(self) -> Mapping[str, Any]:
        return {**super()._clone_args(), "stage": self.stage}

    async def __anext__(self) -> Any:
        batch = await self.stage.on_thread(self.stage.pull)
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
        judge = JudgeStage(context, self._table("lineages"))
        join, watch = (
            JoinStage(context, self._table("joins")),
            WatchStage(context, self._table("alarms")),
        )
        self.stages = [StampStage(context), join, judge, watch]
        self._finished = [self._add_agent(stage) for stage in self.stages]
        self._ticker, self._ticking = ticker.Ticker(context), asyncio.Lock()

        async def tick() -> None:
            async with self._ticking:
                try:
                    await asyncio.to_thread(self._ticker.tick, judge.due, join.due)
                except (KafkaException, LockgrooveError) as error:
                    log.warning("expiry is put off", said=str(error))

        self.app.timer(ticker.INTERVAL)(tick)

    @property
    def ready(self) -> bool:
        return not self._context.stopping.is_set() and all(stage.ready for stage in self.stages)

    @property
    def healthy(self) -> bool:
        return all(time.monotonic() - stage.last_alive < _STUCK_AFTER for stage in self.stages)

    async def run(self, url: str) -> None:
        """Run until told to stop, or until any stage fails. A batch in hand is finished first."""
        stopping = self._context.stopping
        try:
            await self._serve(url)
        finally:
            # A consumer that is left in its group keeps the process from ending.
            stopping.set()
            await asyncio.gather(*(stage.on_thread(stage.close) for stage in self.stages))
            self._ticker.close()
        if self._failure:
            raise self._failure

    async def _serve(self, url: str) -> None:
        stopping = self._context.stopping
        await asyncio.gather(*(stage.on_thread(stage.open) for stage in self.stages))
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

    def _add_agent(self, stage: Stage) -> asyncio.Event:
        finished = asyncio.Event()

        async def agent(batches: AsyncIterator[Batch]) -> None:
            try:
                async for batch in batches:
                    await _take(stage, batch)
            except Exception as error:
                # A bad record is a verdict, so this is a fault of ours or of the cluster's.
                # Skipping the batch would lose it: the process ends instead.
                self._failure = self._failure or _without_payload(error, stage)
            finally:
                self._context.stopping.set()
                finished.set()

        self.app.agent(Batches(self.app, stage=stage), name=stage.name)(agent)  # type: ignore[arg-type]
        return finished


async def _take(stage: Stage, batch: Batch) -> None:
    try:
        if stage.waits_on_io:
            outputs = await stage.on_thread(stage.process, batch)
        else:
            outputs = stage.process(batch)
        await stage.on_thread(stage.commit, batch, outputs)
    except DamagedStateError as damage:
        await stage.on_thread(stage.rebuild, damage)


def _without_payload(error: Exception, stage: Stage) -> Exception:
    if isinstance(error, LockgrooveError | KafkaException | OSError):
        return error
    # rocksdict raises a bare Exception, whose message is RocksDB's own.
    said = str(error) if type(error) is Exception else type(error).__name__
    return LockgrooveError(f"the {stage.name} stage failed: {said} at {where_raised(error)}")


def run_worker(
    topology: Topology,
    bootstrap: str,
    data_dir: Path,
    *,
    http: Address | None = None,
    batch_size: int = BATCH_SIZE,
) -> None:
    secrets, stopping = read_secrets(), Event()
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
            spare_the_collector()
            await workers[0].run(url)

        asyncio.run(main())
    log.info("stopped")


def _exit_cleanly(*_: object) -> None:
    raise SystemExit(0)
