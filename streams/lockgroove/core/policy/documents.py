"""A policy as the journal holds it: the topology as JSON, and the deployment's `version`.

The version is inside the document, so a worker that cannot apply it cannot compile the policy
either, and stops before it judges anything by the wrong rules. Version 1 has no such member.
"""

import json
from functools import lru_cache
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.topology import Topology
from lockgroove.core.policy.versions import NEWEST, Version, version_numbered

# The keys that decide what a handler does. The others are for the worker.
_HANDLERS_READ = {"name", "retention", "delivered_format"}
_HANDLERS_READ_OF_THEIR_WIRING = {
    "kind",
    "renamed_from",
    "topic",
    "when",
    "consumes",
    "charge",
    "reserve",
    "cooldown",
    "max_attempts",
    "max_bytes",
}
_HANDLERS_READ_OF_TYPES = {"must_deliver", "subject_masks"}

_Location = tuple[str | int, ...]


def require_version(topology: Topology, version: Version) -> None:
    for key, needed in topology.newer_keys().items():
        if needed > version.number:
            raise LockgrooveError(
                f"{key}: this setting needs deployment version {needed}, but the deployment is at "
                f"version {version.number}. Remove it, or see what an upgrade involves with "
                "`lockgroove apply --upgrade --dry-run`"
            )


def policy_document(topology: Topology, version: Version) -> str:
    require_version(topology, version)
    document = topology.as_of(version).document()
    return document if version.number == 1 else f'{{"version":{version.number},{document[1:]}'


@lru_cache(maxsize=8)
def compile_policy(document: str) -> Policy:
    """The whole policy, for whatever stamps or judges. Partitions share one compiled copy."""
    settings = json.loads(document)
    version = version_numbered(settings.pop("version", 1))
    try:
        return Policy(Topology.model_validate(settings), version)
    except ValidationError as error:
        raise _newer_release(error.errors()[0]["loc"], "this process") from None


@lru_cache(maxsize=64)
def compile_handler_policy(document: str, wiring: str | None) -> Policy:
    """The policy as one wiring's handler needs it, without what only a newer release knows.

    A key that this release does not know concerns the handler if it is on its own wiring.
    """
    settings = json.loads(document)
    version = version_numbered(min(settings.pop("version", 1), NEWEST.number))
    while True:
        try:
            return Policy(Topology.model_validate(settings), version)
        except ValidationError as error:
            problem = error.errors()[0]
        if _concerns(problem, wiring):
            raise _newer_release(problem["loc"], f"the handler of {wiring}" if wiring else "it")
        _remove(settings, problem["loc"])


def _concerns(problem: ErrorDetails, wiring: str | None) -> bool:
    is_unknown = problem["type"] == "extra_forbidden"
    match problem["loc"]:
        case ("wirings", name, *keys) if name == wiring:
            is_new = is_unknown and len(keys) == 1
            return is_new or not keys or keys[0] in _HANDLERS_READ_OF_THEIR_WIRING
        case ("types", _, key, *_):
            return key in _HANDLERS_READ_OF_TYPES
        case (key, *rest) if rest or key != "wirings":
            return key in _HANDLERS_READ
    return True


def _remove(settings: dict[str, Any], location: _Location) -> None:
    """Remove the value there. If it is missing, the table that needs it goes instead."""
    holder: Any = settings
    path = []
    for step in location:
        if not isinstance(holder, dict) or step not in holder:
            break
        path.append((holder, step))
        holder = holder[step]
    table, key = path[-1]
    del table[key]


def _newer_release(location: _Location, who: str) -> LockgrooveError:
    return LockgrooveError(
        f"the policy sets {'.'.join(map(str, location))} in a way that this release of Lockgroove "
        f"does not know, and {who} cannot work without it. A newer release applied it: install "
        "that release here, or apply a topology without that setting"
    )
