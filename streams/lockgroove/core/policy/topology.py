"""The topology: every key of the file, its default and its checks. Nothing else knows a default."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from lockgroove.core.fingerprint.jsonpath import counts_from_the_end
from lockgroove.core.model.amounts import ZERO, Amounts
from lockgroove.core.model.durations import DAY, MINUTE, SECOND
from lockgroove.core.model.enums import Severity
from lockgroove.core.policy.reading import DecodeStep, TypeWhen
from lockgroove.core.policy.values import (
    Amount,
    AttributePaths,
    ContentType,
    Count,
    Duration,
    Flag,
    FormerNames,
    HeaderName,
    JsonPath,
    JsonPaths,
    Name,
    Owner,
    Pattern,
    Positive,
    PublicUrl,
    Section,
    Size,
    TopicName,
    TypeName,
    Url,
    Variable,
    as_text,
    beyond_version_1,
    not_the_root,
    public_key,
    shaped,
)
from lockgroove.core.policy.versions import Version, versions_needed

MIN_RAW_BYTES = 128 << 10
MAX_RAW_BYTES = 3_900_000
"""What a raw topic may be set to take. The journal carries no larger record."""


class Window(Section):
    events: Positive
    per: Duration


class Rate(Window):
    max_delay: Duration | None = None

    @property
    def longest_wait(self) -> int:
        return self.max_delay or max(5 * MINUTE, self.per)


class BudgetLimits(Section):
    depth: Count = 1000
    events: Positive = 100_000
    tokens: Amount | None = None
    cost: Amount | None = None
    rate: Rate | None = None
    age: Duration | None = None
    bytes: Size | None = None


class SourceBudget(Section):
    """The limits that differ for the lineages that one wiring starts."""

    depth: Count | None = None
    events: Positive | None = None
    tokens: Amount | None = None
    cost: Amount | None = None
    rate: Rate | None = None
    age: Duration | None = None
    bytes: Size | None = None


class AccountBudget(Section):
    events: Positive | None = None
    tokens: Amount | None = None
    cost: Amount | None = None
    per: Duration

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.events is None and self.tokens is None and self.cost is None:
            raise ValueError("it limits nothing; set `events`, `tokens` or `cost`")
        return self


class KillSwitch(Section):
    loops: Annotated[int, Field(strict=True, ge=0, le=10_000)] = 10
    per: Duration = 10 * MINUTE


class Charge(Section):
    tokens: Amount = ZERO
    cost: Amount = ZERO

    @property
    def amounts(self) -> Amounts:
        return Amounts(self.tokens, self.cost)


class RecoveryDefaults(Section):
    """What a grant for one of a wiring's refusals says, unless its approver says otherwise."""

    to: Name | None = None
    accept: tuple[TypeName, ...] = ()
    then: tuple[Name | Literal["*"], ...] = ()


class Echo(Section):
    """Fields of an outbound event that will come back in an inbound one."""

    of: TypeName
    type: TypeName
    match: Annotated[dict[JsonPath, JsonPath], Field(min_length=1)]
    within: Duration = 1 * MINUTE


class Gateway(Section):
    auth: Literal["standard-webhooks", "github", "stripe", "slack", "bearer"]
    secret_env: Variable
    type_header: HeaderName | None = None
    id_header: HeaderName | None = None
    type_prefix: str = ""
    max_bytes: Positive = 1_000_000


class When(Section):
    """Which of a shared topic's records are a wiring's."""

    header: Annotated[str, shaped(r"[!-~]{1,200}", "write a header's name")] | None = None
    path: JsonPath | None = None
    equals: Annotated[str, BeforeValidator(as_text)]

    @model_validator(mode="after")
    def _looks_in_one_place(self) -> Self:
        if (self.header is None) == (self.path is None):
            raise ValueError("it needs one place to look; set either `header` or `path`")
        if (self.header or "").lower().startswith("ce_lineage"):
            raise ValueError("Lockgroove sets that header; name one that the producer sets")
        return self


_FOR_SOURCES = ("token_from", "token_in_text", "join_id_from", "echoes")
_PATH_KEYS = ("type_from", "subject_from", "id_from", "join_id_from", "token_from", "token_in_text")


class Wiring(Section):
    kind: Literal["source", "handler"]
    owner: Owner
    renamed_from: FormerNames | None = None
    topic: TopicName | None = None
    read_from: Literal["end", "start"] | None = None
    when: When | None = None
    deliver_to: TopicName | None = None
    ordered: Flag | None = None
    cause: Literal["required", "optional"] | None = None
    content_type: ContentType | None = None
    decode: Annotated[tuple[DecodeStep, ...], Field(max_length=16)] | None = None
    split: JsonPaths | None = None
    type: TypeName | None = None
    type_from: AttributePaths | None = None
    type_when: tuple[TypeWhen, ...] | None = None
    subject_from: AttributePaths | None = None
    subject_from_key: Flag | None = None
    id_from: AttributePaths | None = None
    consumes: tuple[TypeName, ...] = ()
    emits: tuple[TypeName, ...] = ()
    rule: Literal["repeat", "stall", "relay"] = "repeat"
    step_rule: Literal["repeat", "stall"] | None = None
    stall_after: Annotated[int, Field(strict=True, ge=2, le=10**9)] = 3
    mode: Literal["enforce", "observe"] = "enforce"
    rounds: Positive | None = None
    charge: Charge = Field(default_factory=Charge)
    reserve: Charge | None = None
    budget: SourceBudget | None = None
    account: Annotated[str, BeforeValidator(as_text), Field(min_length=1)] | None = None
    account_from: JsonPath | None = None
    recovery: RecoveryDefaults | None = None
    subject_limit: Window | None = None
    kill_switch: Flag = True
    cooldown: Duration | None = None
    max_attempts: Positive | None = None
    token_header: HeaderName | None = None
    token_from: Annotated[JsonPath, AfterValidator(not_the_root)] | None = None
    token_in_text: JsonPaths | None = None
    join_id_from: JsonPaths | None = None
    echoes: tuple[Echo, ...] = ()
    join_wait: Annotated[Duration, Field(le=MINUTE)] = 2 * SECOND
    join_within: Duration = 1 * DAY
    gateway: Gateway | None = None
    max_bytes: Annotated[int, Field(strict=True, ge=MIN_RAW_BYTES, le=MAX_RAW_BYTES)] | None = None

    @property
    def needs_joining(self) -> bool:
        """Whether a record's cause depends on what came before, and so takes state to find."""
        return bool(self.token_from or self.token_in_text or self.join_id_from or self.echoes)

    @property
    def keeps_order(self) -> bool:
        return self.deliver_to is not None if self.ordered is None else self.ordered

    @property
    def may_start_lineages(self) -> bool:
        return self.kind == "source" or self.cause == "optional"

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.when and not self.topic:
            raise ValueError("`when` picks records from a shared topic; set `topic` too")
        if self.read_from and not self.topic:
            raise ValueError("`read_from` is for an existing topic; set `topic` too")
        if self.kind == "source" and self.cause:
            raise ValueError("`cause` applies only to handlers, as a source never needs one")
        if self.topic and self.max_bytes:
            raise ValueError(
                "`max_bytes` is for a topic that Lockgroove creates; set max.message.bytes on "
                f"{self.topic} with Kafka's own tools"
            )
        if self.type and self.type_from:
            raise ValueError("it has both `type` and `type_from`; keep one")
        for key in _FOR_SOURCES if self.kind == "handler" else ():
            if getattr(self, key):
                raise ValueError(
                    f"`{key}` applies only to sources, because a handler's events carry their "
                    "lineage token in a header; remove it"
                )
        if self.kind == "source" and self.reserve:
            raise ValueError("`reserve` applies only to handlers, as a source makes no calls")
        if self.kind == "source" and self.step_rule:
            raise ValueError("`step_rule` applies only to handlers, as a source makes no calls")
        if self.account and self.account_from:
            raise ValueError("it has both `account` and `account_from`; keep one")
        for key in () if self.may_start_lineages else ("budget", "account", "account_from"):
            if getattr(self, key):
                raise ValueError(
                    f"`{key}` applies to the lineages that a wiring starts, and this handler "
                    "starts none; move it to a source"
                )
        if self.kind == "source" and (self.cooldown or self.max_attempts):
            raise ValueError(
                "`cooldown` and `max_attempts` apply only to handlers; on a source, use "
                "`subject_limit`"
            )
        return self


class MaskRule(Section):
    path: JsonPath
    pattern: Pattern


class TypeRules(Section):
    preset: str | None = None
    """A label only: the file's reader copies the preset's settings in, so they cannot drift."""
    only: tuple[JsonPath, ...] = ()
    ignore: tuple[Annotated[JsonPath, AfterValidator(not_the_root)], ...] = ()
    masks: tuple[MaskRule, ...] = ()
    unordered: tuple[JsonPath, ...] = ()
    subject_masks: tuple[Pattern, ...] = ()
    repeats: Count | None = None
    must_deliver: Flag = False
    prose: JsonPath | None = None


class Contact(Section):
    """Where the notifier posts an owner's alarms."""

    webhook: Url | None = None
    webhook_env: Variable | None = None
    secret_env: Variable | None = None
    format: Literal["json", "slack"] = "json"
    min_severity: Severity = Severity.INFO

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.webhook is None) == (self.webhook_env is None):
            raise ValueError("it needs one address; set either `webhook` or `webhook_env`")
        if self.format == "json" and self.secret_env is None:
            raise ValueError(
                "webhook posts must be signed; set `secret_env` to the name of the environment "
                "variable that holds the secret"
            )
        return self


class Topics(Section):
    """How topics are created. What is left out is the broker's default."""

    replication_factor: Annotated[int, Field(strict=True, ge=1, le=32)] | None = None
    min_insync_replicas: Annotated[int, Field(strict=True, ge=1, le=32)] | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if (self.min_insync_replicas or 0) > (self.replication_factor or 32):
            raise ValueError("`min_insync_replicas` is above `replication_factor`; lower it")
        return self


class Topology(Section):
    name: Name
    min_version: Annotated[Positive, AfterValidator(beyond_version_1)] | None = None
    partitions: Annotated[int, Field(strict=True, ge=1, le=4096)] = 12
    retention: Duration = 7 * DAY
    token_lifetime: Duration = 90 * DAY
    journal_retention: Duration = 30 * DAY
    delivered_format: Literal["avro", "passthrough"] = "avro"
    schema_registry: PublicUrl | None = None
    console_url: PublicUrl = "http://127.0.0.1:9465"
    topics: Topics = Field(default_factory=Topics)
    budget: BudgetLimits = Field(default_factory=BudgetLimits)
    account_budget: AccountBudget | None = None
    kill_switch: KillSwitch = Field(default_factory=KillSwitch)
    wirings: Annotated[dict[Name, Wiring], Field(min_length=1)]
    types: dict[TypeName, TypeRules] = Field(default_factory=dict)
    approvers: dict[Owner, Annotated[str, AfterValidator(public_key)]] = Field(default_factory=dict)
    # A webhook's address can be a secret, so contacts stay out of the journal.
    owners: dict[Owner, Contact] = Field(default_factory=dict, exclude=True)

    def renames(self) -> dict[str, str]:
        """Each name that a wiring no longer has, and its name now."""
        return {
            former: name
            for name, wiring in self.wirings.items()
            for former in wiring.renamed_from or ()
            if former != name
        }

    def names_of(self, wiring: str) -> tuple[str, ...]:
        """Each name that the wiring has had, oldest first."""
        former = self.wirings[wiring].renamed_from if wiring in self.wirings else None
        return tuple(dict.fromkeys((*(former or ()), wiring)))

    def first_name(self, wiring: str) -> str:
        """What cannot be renamed goes by it: consumer groups, cooldowns and keyed hashes."""
        return self.names_of(wiring)[0]

    def budget_of(self, source: str) -> BudgetLimits:
        """The limits of the lineages that this wiring starts."""
        wiring = self.wirings.get(source) or self.wirings.get(self.renames().get(source, ""))
        own = wiring.budget if wiring else None
        changed = {key: limit for key, limit in own or () if limit is not None}
        return self.budget.model_copy(update=changed) if changed else self.budget

    def raw_topic(self, wiring: str) -> str:
        return self.wirings[wiring].topic or f"{self.name}.raw.{wiring}"

    def raw_topics(self, wiring: str) -> list[str]:
        """With those of its former names, as a producer may not have heard of the change."""
        topic = self.wirings[wiring].topic
        return [topic] if topic else [f"{self.name}.raw.{name}" for name in self.names_of(wiring)]

    def backfill_topic(self, wiring: str) -> str:
        return f"{self.name}.backfill.{wiring}"

    def inputs(self) -> dict[str, str]:
        """Each topic that is stamped, and the wiring that answers for it as a whole."""
        return {
            topic: next((name for name in names if not self.wirings[name].when), names[0])
            for topic, names in self.writers().items()
        }

    def writers(self) -> dict[str, list[str]]:
        """Each topic that is stamped, and the wirings that its records may belong to."""
        raw: dict[str, list[str]] = {}
        for name in self.wirings:
            for topic in self.raw_topics(name):
                raw.setdefault(topic, []).append(name)
        return raw | {
            self.backfill_topic(name): raw[wiring.topic]
            for name, wiring in self.wirings.items()
            if wiring.topic
        }

    def destinations(self) -> dict[str, list[str]]:
        """Each `deliver_to` topic, and the wirings that are delivered to it."""
        found: dict[str, list[str]] = {}
        for name, wiring in self.wirings.items():
            if wiring.deliver_to:
                found.setdefault(wiring.deliver_to, []).append(name)
        return found

    @property
    def has_rate(self) -> bool:
        return any(self.budget_of(name).rate for name in self.wirings)

    @property
    def needs_outbox(self) -> bool:
        return any(wiring.deliver_to or wiring.ordered for wiring in self.wirings.values())

    def as_of(self, version: Version) -> Self:
        """Without `prose`, if that version lacks it. It is no error there, as a preset sets it."""
        if version.reads_prose or not any(rules.prose for rules in self.types.values()):
            return self
        types = {name: one.model_copy(update={"prose": None}) for name, one in self.types.items()}
        return self.model_copy(update={"types": types})

    def newer_keys(self) -> dict[str, int]:
        """The keys in use that version 1 lacks, with the deployment version that each needs."""
        needed = versions_needed(self.model_dump(exclude_none=True))
        for name, wiring in self.wirings.items():  # Version 1 has these keys, for other uses.
            if wiring.rule == "relay":
                needed[f"wirings.{name}.rule"] = 2
            if wiring.kind == "handler" and wiring.token_header:
                needed[f"wirings.{name}.token_header"] = 2
            if wiring.gateway and wiring.gateway.auth == "slack":
                needed[f"wirings.{name}.gateway.auth"] = 2
            for key in _PATH_KEYS:
                if isinstance(getattr(wiring, key), tuple):
                    needed[f"wirings.{name}.{key}"] = 2
        return needed | {key: 2 for key, path in self._paths() if counts_from_the_end(path)}

    def _paths(self) -> Iterator[tuple[str, str]]:
        """Each path under a key that version 1 has."""
        for name, wiring in self.wirings.items():
            for key in _PATH_KEYS:
                if isinstance(path := getattr(wiring, key), str):
                    yield f"wirings.{name}.{key}", path
            pairs = (pair for echo in wiring.echoes for pair in echo.match.items())
            yield from ((f"wirings.{name}.echoes", one) for pair in pairs for one in pair)
        for name, rules in self.types.items():
            masked = (mask.path for mask in rules.masks)
            for path in (*rules.only, *rules.ignore, *rules.unordered, *masked):
                yield f'types."{name}"', path

    @property
    def version_needed(self) -> int:
        return max(self.newer_keys().values(), default=1)

    def adopted_topics(self) -> list[str]:
        return list(dict.fromkeys(one.topic for one in self.wirings.values() if one.topic))

    def document(self) -> str:
        """As JSON. Defaults are written out, so that a later release replays it the same way."""
        return self.model_dump_json(exclude_none=True)
