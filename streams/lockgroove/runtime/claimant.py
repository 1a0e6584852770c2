"""Takes recovery attempts for one handler: claims each, and calls only on reading back its win.

Every replica reads the whole recovery topic and claims. A claim's nonce lives in this process
alone, so nothing can dispatch a claimed attempt again, this replica after a restart included.
"""

import secrets

import structlog

from lockgroove.core.names import Names
from lockgroove.core.recovery.words import Phase
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.control import Controls
from lockgroove.kafka.reader import Reader
from lockgroove.runtime.caller import Caller
from lockgroove.runtime.handler import Handler, claim_record
from lockgroove.wire.envelopes import Posted, decode_notice

log = structlog.get_logger()


class Claimant:
    def __init__(self, handler: Handler, cluster: Cluster, names: Names, caller: Caller) -> None:
        self._handler, self._caller = handler, caller
        self._controls = Controls.of_deployment(cluster, names)
        self._reader = Reader(cluster, names.readers)
        self._unclaimed: dict[str, Posted] = {}
        self._winners: dict[str, str] = {}
        self.ready = False

    def run(self) -> None:
        controls, cluster = self._controls, self._controls.cluster
        partitions = cluster.partitions(controls.names.recovery)
        with self._reader as reader, controls:
            reader.add(cluster.start_offsets(partitions))
            for message in reader.catch_up(cluster.end_offsets(partitions)):
                self._note(decode_notice(message.value()))
            self.ready = True
            while not self._caller.stopping.is_set():
                self._listen()
                controls.poll()
                wiring = self._handler.wiring
                running = wiring in controls.policy.topology.wirings and not controls.is_stopped(
                    wiring
                )
                if self._unclaimed and running:
                    self._attempt(next(iter(self._unclaimed.values())))

    def _listen(self) -> None:
        for message in self._reader.poll(0.1):
            self._note(decode_notice(message.value()))

    def _note(self, posted: Posted) -> None:
        notice = posted.notice
        if notice.to != self._handler.wiring or notice.phase is None:
            return
        if notice.phase is Phase.ADMITTED:
            self._unclaimed[notice.grant] = posted
        else:
            self._unclaimed.pop(notice.grant, None)
        if notice.phase is Phase.CLAIMED:
            self._winners[notice.grant] = notice.request or ""
        else:
            self._winners.pop(notice.grant, None)

    def _attempt(self, attempt: Posted) -> None:
        handler, caller, grant = self._handler, self._caller, attempt.notice.grant
        policy, nonce = self._controls.policy, secrets.token_hex(16)
        # The deadline runs from the claim, so claim only when the handler is free to start.
        with handler.slots:
            caller.sender.send(
                policy.topology.raw_topic(handler.wiring), [claim_record(attempt, nonce)]
            )
            for _ in caller.patience():
                self._listen()
                if grant not in self._unclaimed:
                    break
            if self._winners.get(grant) != nonce:
                return
            log.info("won a recovery attempt", wiring=handler.wiring, grant=grant)
            caller.attempt(handler, attempt, policy)
