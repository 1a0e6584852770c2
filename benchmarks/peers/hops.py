"""The core's two hops for one record, free of any framework. It mirrors the worker's stages.

Peers are spared the rest of what the worker does: signals, alarms, expiry and metrics.
"""

import secrets
from collections.abc import Callable

from benchmarks.peers.job import Job
from lockgroove.core.judge import judge
from lockgroove.core.judge.state import State
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.journal import PolicyChange
from lockgroove.core.model.store import Store
from lockgroove.core.model.tokens import HASH_KEY_SIZE, Keyring, SigningKey
from lockgroove.wire.entries import encode_entry, split_entry
from lockgroove.wire.envelopes import producer_headers
from lockgroove.wire.records import Headers, Output, RawRecord
from lockgroove.wire.routing import Router
from lockgroove.wire.stamp import Stamper

_DEPLOYMENT = "peerpeer"  # as long as a real one's id, which is in every verdict


class Hops:
    def __init__(self, job: Job, store_of: Callable[[int], Store]) -> None:
        topology, names = job.policy.topology, job.names
        key = SigningKey(secrets.token_hex(), _DEPLOYMENT)
        keyring = Keyring([key], secrets.token_bytes(HASH_KEY_SIZE))
        self.wirings = topology.inputs()
        self._journal = names.journal
        self._policy = PolicyChange(
            deployment=_DEPLOYMENT, number=1, document=job.document, time=0, by="bench", why=""
        )
        self._stamper = Stamper(job.policy, self._policy.number, keyring)
        self._router = Router(names, {names.of(ruling): topology.partitions for ruling in Ruling})
        self._sign = keyring.sign
        self._store_of = store_of
        self._states: dict[int, State] = {}

    def stamp(self, raw: RawRecord) -> Output:
        partition, stamp, record, _ = self._stamper.stamp(raw, self.wirings[raw.topic])
        value = encode_entry(stamp, record)
        return Output(self._journal, value, record.key, partition, producer_headers(record))

    def judge(
        self, home: int, offset: int, key: bytes | None, value: bytes, headers: Headers
    ) -> list[Output]:
        state = self._states.get(home) or self._open(home)
        entry, record = split_entry(value)
        outcome = judge(entry, offset, state)
        token = self._sign(outcome.ticket) if outcome.ticket else None
        return self._router.route(outcome, token, state, key, headers, record)

    def _open(self, partition: int) -> State:
        # A peer never rolls back here, so one State serves for the whole run.
        state = self._states[partition] = State(self._store_of(partition), partition)
        judge(self._policy, 0, state)
        return state
