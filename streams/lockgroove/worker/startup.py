"""What a worker does before its first batch: claim its folder, and found or join the deployment."""

import fcntl
import secrets as entropy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import structlog

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.model.tokens import HASH_KEY_SIZE, Keyring, SigningKey
from lockgroove.core.policy.topology import Topology
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.control import Controls, NoDeploymentError, current_user
from lockgroove.kafka.destination_topics import ensure_destinations
from lockgroove.kafka.policies import founding, has_journal
from lockgroove.kafka.topics import ensure_topics, ensure_topics_to_start
from lockgroove.wire.records import Output
from lockgroove.worker.keys import registrations, require_keys_in_use, unwrap_hash_key

log = structlog.get_logger()


@contextmanager
def claim(folder: Path) -> Iterator[str]:
    """Hold the folder against other workers. Yields the worker's id, which lives there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / "worker-id").open("a+", errors="replace")
    except OSError as error:
        raise LockgrooveError(f"cannot use {folder} for state: {error.strerror}") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise LockgrooveError(
                f"another worker is using {folder}; give each its own --data-dir"
            ) from None
        file.seek(0)
        worker_id = file.read(64).strip()
        if not (worker_id.isascii() and worker_id.isalnum()):
            worker_id = entropy.token_hex(6)
            file.truncate(0)
            file.write(worker_id)
            file.flush()
        yield worker_id


def join(cluster: Cluster, topology: Topology, secrets: list[str]) -> tuple[Keyring, int]:
    """Returns the deployment's keyring, and the largest record that it may journal."""
    names = Names(topology.name)
    # A setting that only one kind of client refuses must not wait for that client's first use.
    cluster.rehearse(names.of("rehearsal"))
    try:
        controls = Controls.of_deployment(cluster, names)
    except NoDeploymentError:
        _found(cluster, topology, secrets)
        controls = Controls.of_deployment(cluster, names)
    with controls:
        keys = [SigningKey(secret, controls.latest.deployment) for secret in secrets]
        hash_key = unwrap_hash_key(controls, keys)
        keyring = Keyring(keys, hash_key)
        require_keys_in_use(controls, keyring)
        if any(registrations(controls, keys, hash_key)):
            controls.amend(lambda: registrations(controls, keys, hash_key))
        if not controls.policy.follows(topology):
            log.warning(
                "the topology file is not the policy in force; the worker follows the policy and "
                "ignores the file's changes",
                policy=controls.latest.number,
                fix="lockgroove apply",
            )
        limit = ensure_topics_to_start(cluster, controls.policy.topology)
        try:
            in_force = controls.policy.topology
            ensure_destinations(cluster, in_force, in_force.destinations())
        except LockgrooveError as error:
            log.warning(
                "starting in spite of a problem with a `deliver_to` topic", problem=str(error)
            )
        return keyring, min(limit, cluster.message_limit)


def _found(cluster: Cluster, topology: Topology, secrets: list[str]) -> None:
    ensure_topics(cluster, topology, founded=False)
    ensure_destinations(cluster, topology)
    names = Names(topology.name)
    # Before the controls are read. After that, a record could be that of a quicker founder.
    was_founded = has_journal(cluster, names)
    with Controls(cluster, names) as controls:

        def decide() -> list[Output]:
            if controls.policies:  # Another worker was quicker.
                return []
            if was_founded:
                raise LockgrooveError(
                    f"{names.journal} has records but {names.control} has no policy, which means "
                    "that the control topic was deleted. To start over, give the topology a new "
                    "`name`"
                )
            deployment, outputs = founding(controls, topology, current_user())
            keys = [SigningKey(secret, deployment) for secret in secrets]
            return [*registrations(controls, keys, entropy.token_bytes(HASH_KEY_SIZE)), *outputs]

        if controls.amend(decide):
            log.info("created the deployment", name=topology.name, id=controls.latest.deployment)
