"""Takes recovery attempts for one handler: claims each, and calls only on reading back its win.

Every replica reads the whole recovery topic and claims. A claim's nonce lives in this process
alone, so nothing can dispatch a claimed attempt again, this replica after a restart included.
"""

import secrets
import time
from contextlib import closing
from threading import Event as Flag

import structlog

from lockgroove.core.model.names import Names
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.control import Controls
from lockgroove.kafka.reader import Reader
from lockgroove.runtime.caller import GRACE, Caller
from lockgroove.runtime.claims import Claims
from lockgroove.runtime.handler import Handler, claim_record
from lockgroove.wire.envelopes import NoticeRecord, decode_notice

log = structlog.get_logger()


class Claimant:
    def __init__(
        self,
        handler: Handler,
        cluster: Cluster,
        names: Names,
        caller: Caller,
        stopping: Flag,
        grace: float = GRACE,
    ) -> None:
        self._grace = grace
        self._handler, self._caller, self._stopping = handler, caller, stopping
        self._controls = Controls.of_deployment(cluster, names)
        self._reader = Reader(cluster, names.readers)
        wiring = self._controls.handler_policy(handler.wiring).wiring(handler.wiring)
        self._claims = Claims(handler.wiring, wiring.renamed_from or ())
        self.ready = False

    def run(self) -> None:
        controls, cluster = self._controls, self._controls.cluster
        with closing(self):
            reader, partitions = self._reader, cluster.partitions(controls.names.recovery)
            reader.add(cluster.start_offsets(partitions))
            for message in reader.catch_up(cluster.end_offsets(partitions)):
                self._claims.note(decode_notice(message.value()))
            self.ready = True
            while not self._stopping.is_set():
                self._listen()
                controls.poll()
                if attempt := self._claims.next_to_claim(controls):
                    self._attempt(attempt)

    def close(self) -> None:
        self._reader.close()
        self._controls.close()

    def _listen(self) -> None:
        for message in self._reader.poll(0.1):
            self._claims.note(decode_notice(message.value()))

    def _attempt(self, attempt: NoticeRecord) -> None:
        handler, caller, grant = self._handler, self._caller, attempt.notice.grant
        policy, nonce = self._controls.handler_policy(handler.wiring), secrets.token_hex(16)
        # The deadline runs from the claim, so claim only when the handler is free to start.
        with handler.slots:
            caller.sender.send(
                policy.topology.raw_topic(handler.wiring), [claim_record(attempt, nonce)]
            )
            self._await_answer(grant)
            if self._claims.is_won(grant, nonce):
                log.info("claimed a recovery attempt", wiring=handler.wiring, grant=grant)
                caller.attempt(handler, attempt, policy)

    def _await_answer(self, grant: str) -> None:
        """It gives up only once the runtime has been stopping for the period of grace."""
        deadline = time.monotonic() + self._grace
        while not self._claims.is_answered(grant) and time.monotonic() < deadline:
            self._listen()
            if not self._stopping.is_set():
                deadline = time.monotonic() + self._grace
