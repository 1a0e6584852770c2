"""Recovery traffic: signs a grant for each refused plan, and submits it several times at once."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from confluent_kafka import KafkaException, Message
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from chaos.clock import Clock
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.topology import Topology
from lockgroove.kafka.messages import verdict_of
from lockgroove.recovery import Grant, Recovery, Refusal, sign

_RIVALS = 2
_GRANTS_AT_ONCE = 3


class Approver:
    def __init__(
        self, bootstrap: str, topology: Topology, key: Ed25519PrivateKey, clock: Clock
    ) -> None:
        self._key, self._clock = key, clock
        self._recovery = Recovery(topology, bootstrap=bootstrap)
        self._threads = ThreadPoolExecutor(_RIVALS * _GRANTS_AT_ONCE)
        self._submissions: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._recovery.close()

    def grant(self, refused: Message) -> None:
        grant = sign(
            Refusal.of(verdict_of(refused)),
            self._key,
            artifact=b'{"corrected": true}',
            type="plan.corrected",
            to="review",
            accept=["plan.approved"],
            deadline="15s",
            reason="a chaos run",
        )
        self._submissions += (self._threads.submit(self._submit, grant) for _ in range(_RIVALS))

    def wait_for_outcomes(self) -> None:
        for submission in self._submissions:
            submission.result()
        self._clock.wait_for("every attempt to end", self._all_ended, 0.5)

    def _submit(self, grant: Grant) -> None:
        def answered() -> bool:
            # As an operator would, it submits again when it gets no answer.
            with suppress(LockgrooveError, KafkaException):
                return self._recovery.submit(grant, by="chaos", timeout=15) is not None
            return False

        self._clock.wait_for("an answer to a grant", answered, 1)

    def _all_ended(self) -> bool:
        return not any(one.phase and one.phase.is_open for one in self._recovery.status())
