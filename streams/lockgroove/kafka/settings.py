"""The librdkafka settings that a user gives, by file and by environment."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.text.files import read_text

FILE_VARIABLE = "LOCKGROOVE_CLIENT_CONFIG"

_SECTION = re.compile(r"\[\s*([\w.-]+)\s*\]")
_SETTING = re.compile(r"([A-Za-z][\w.]*)\s*[=:]\s*(.*)")
_DRESSED = re.compile(r"""(["']?)(.*?)\1(\s+[#;].*)?""")
_ROLE = re.compile(r"worker|operator|gateway|notifier|wiring-.+")
_ROLES = "[worker], [operator], [gateway], [notifier] and [wiring-NAME]"
_OURS = (
    "isolation.level",
    "enable.auto.commit",
    "enable.idempotence",
    "partitioner",
    "group.id",
    "transactional.id",
)
_ALIASES = {
    "request.required.acks": "acks",
    "message.timeout.ms": "delivery.timeout.ms",
    "message.send.max.retries": "retries",
    "queue.buffering.max.ms": "linger.ms",
    "max.in.flight.requests.per.connection": "max.in.flight",
    "compression.codec": "compression.type",
    "fetch.message.max.bytes": "max.partition.fetch.bytes",
    "metadata.broker.list": "bootstrap.servers",
    "sasl.mechanisms": "sasl.mechanism",
    "sasl.oauthbearer.client.credentials.client.id": "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.credentials.client.secret": "sasl.oauthbearer.client.secret",
    # A variable's underscores have all become dots.
    "oauth.cb": "oauth_cb",
    "log.level": "log_level",
}
# librdkafka also takes a topic's settings with this prefix.
_TOPIC_PREFIX = re.compile(r"^topic\.(?!metadata\.|blacklist$)")


def wiring_role(wiring: str) -> str:
    return f"wiring-{wiring}"


def given_settings(role: str) -> dict[str, str]:
    """The file's common settings, then its section for the role, then the environment's."""
    file = os.environ.get(FILE_VARIABLE)
    sections = parse_settings(read_text(Path(file)), file) if file else {}
    layers = sections.get("", {}), sections.get(role, {}), from_environment("LOCKGROOVE_KAFKA_")
    return {name: value for layer in layers for name, value in without_aliases(layer).items()}


def without_aliases(settings: Mapping[str, Any]) -> dict[str, Any]:
    """One name for each setting, so that a later value replaces an earlier one."""
    flat = dict(settings)
    if isinstance(flat.get("default.topic.config"), Mapping):
        flat |= flat.pop("default.topic.config")
    bare = ((_TOPIC_PREFIX.sub("", name), value) for name, value in flat.items())
    return {_ALIASES.get(name, name): value for name, value in bare}


def from_environment(prefix: str) -> dict[str, str]:
    return {
        name.removeprefix(prefix).lower().replace("_", "."): value
        for name, value in os.environ.items()
        if name.startswith(prefix)
    }


def parse_settings(text: str, name: str) -> dict[str, dict[str, str]]:
    sections: dict[str, dict[str, str]] = {"": {}}
    current = sections[""]
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if section := _SECTION.fullmatch(line):
            if not _ROLE.fullmatch(section[1]):
                raise LockgrooveError(
                    f"{name}: line {number}: unknown section; use one of {_ROLES}"
                )
            current = sections.setdefault(section[1], {})
        elif setting := _SETTING.fullmatch(line):
            key = setting[1].lower()
            if objection := _objection(key):
                raise LockgrooveError(f"{name}: line {number}: {key} {objection}")
            # Any character may be part of a secret, so only other values lose quotes and comments.
            bare = (
                None if re.search("password|secret", key) else _DRESSED.fullmatch(setting[2][:500])
            )
            current[key] = bare[2] if bare and len(setting[2]) <= 500 else setting[2]
        elif line and not line.startswith(("#", ";", "!")):
            # The line may hold a password, so it is not quoted.
            raise LockgrooveError(f"{name}: line {number}: write it as name=value")
    return sections


def _objection(key: str) -> str | None:
    if key == "sasl.jaas.config" or "truststore" in key:
        return "is a Java client setting; use sasl.username, sasl.password and ssl.ca.location"
    return "is set by Lockgroove and cannot be overridden; remove it" if key in _OURS else None
