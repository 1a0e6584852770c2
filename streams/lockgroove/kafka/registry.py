"""A Schema Registry: it holds producers' schemas, and is given ours."""

import json
import time
from contextlib import suppress
from functools import lru_cache
from typing import Any

import structlog

from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Topology
from lockgroove.core.policy.versions import NEWEST, Version
from lockgroove.kafka.settings import from_environment
from lockgroove.wire.entries import JOURNAL
from lockgroove.wire.envelopes import ALARMS, NOTICES, VERDICTS
from lockgroove.wire.registry_payloads import Decode, RegistryDownError, SchemaId, avro_decoder

RETRY_AFTER = 1.0
_ENVIRONMENT_PREFIX = "LOCKGROOVE_REGISTRY_"
_NO_SUCH_SCHEMA = 40403
_UNKNOWN_FOR = 10.0

log = structlog.get_logger()


class Registry:
    def __init__(self, url: str) -> None:
        from confluent_kafka.schema_registry import SchemaRegistryClient  # It is slow to import.

        self.url = url
        settings = from_environment(_ENVIRONMENT_PREFIX)
        try:
            self._client = SchemaRegistryClient(
                settings | {"url": url, "timeout": 3, "max.retries": 0}
            )
        except (ValueError, TypeError, OSError) as error:
            raise LockgrooveError(f"{_ENVIRONMENT_PREFIX}*: {error}") from None
        self._known = lru_cache(maxsize=1024)(self._fetch)
        self._unknown: dict[SchemaId, float] = {}
        self._next_try = 0.0

    def decoder(self, schema: SchemaId) -> Decode | None:
        if self._unknown.get(schema, 0) > time.monotonic():
            raise KeyError(schema)
        return self._known(schema)

    def register_ours(self, topology: Topology, version: Version = NEWEST) -> dict[str, int]:
        """Returns the id of each topic's schema."""
        from confluent_kafka.schema_registry import Schema

        names = Names(topology.name)
        families = {names.journal: JOURNAL, names.recovery: NOTICES, names.alarms: ALARMS.family}
        families |= {names.of(ruling): VERDICTS for ruling in Ruling}
        if topology.delivered_format == "passthrough":
            del families[names.of(Ruling.DELIVERED)]
        try:
            return {
                topic: self._client.register_schema(
                    f"{topic}-value", Schema(json.dumps(family.writer(version).definition), "AVRO")
                )
                for topic, family in families.items()
            }
        except Exception as error:
            raise LockgrooveError(f"schema_registry: {self._trouble(error)}") from None

    def check(self) -> None:
        try:
            self._client.get_subjects()
        except Exception as error:
            raise RegistryDownError(self._trouble(error)) from None

    def _fetch(self, schema: SchemaId) -> Decode | None:
        if time.monotonic() < self._next_try:
            raise RegistryDownError(self.url)
        client = self._client
        try:
            found = (
                client.get_schema(schema)
                if isinstance(schema, int)
                else client.get_schema_by_guid(schema)
            )
            references = self._references(found)
        except Exception as error:  # The client lets its HTTP library's errors through.
            if self._is_final(error):
                if len(self._unknown) > 10_000:
                    self._unknown.clear()
                self._unknown[schema] = time.monotonic() + _UNKNOWN_FOR
                raise KeyError(schema) from None
            self._next_try = time.monotonic() + RETRY_AFTER
            log.warning(
                "the schema registry is unavailable; records will wait for the schema",
                error=self._trouble(error),
            )
            raise RegistryDownError(self.url) from None
        if found.schema_type not in (None, "AVRO"):
            return bytes if found.schema_type == "JSON" else None
        try:
            return avro_decoder(
                json.loads(found.schema_str or ""), list(map(json.loads, references))
            )
        except Exception as error:
            log.warning(
                "cannot use the schema; its payloads will be compared as raw bytes",
                schema=schema,
                error=type(error).__name__,
            )
            return None

    def _is_final(self, error: Exception) -> bool:
        """A proxy with nothing behind it can say "not found" too, but it lists no subjects."""
        if getattr(error, "error_code", None) == _NO_SUCH_SCHEMA:
            return True
        with suppress(RegistryDownError):
            if getattr(error, "http_status_code", None) in (400, 404, 422):
                self.check()
                return True
        return False

    def _references(self, schema: Any) -> list[str]:
        texts: list[str] = []
        for reference in schema.references or () if schema.schema_type in (None, "AVRO") else ():
            found = self._client.get_version(reference.subject, reference.version).schema
            texts += [*self._references(found), found.schema_str or ""]
        return list(dict.fromkeys(texts))

    def _trouble(self, error: Exception) -> str:
        return f"{self.url} failed: {type(error).__name__}: {error}"
