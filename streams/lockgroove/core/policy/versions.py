"""Deployment versions: every difference between them is in this table.

A deployment keeps its version until `lockgroove apply --upgrade`, so that workers of two releases
can run side by side, and so that a replay judges each record by the rules of its time.

A released row never changes. To change a format or a rule, add a field with the old behaviour as
its default, and set it in the newest row.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from lockgroove.core.model.enums import FIRST_NOTES, NOTES, AlarmKind, Reason
from lockgroove.core.model.errors import LockgrooveError


@dataclass(frozen=True, kw_only=True)
class Version:
    number: int
    schemas: Mapping[str, int] = field(default_factory=dict)
    """Which file of `schemas/` writes each kind of value, where it is not version 1.

    `verdict`, `alarm` and `recovery` are never here, as other people's consumers read them.
    `control` stays at version 2 of the journal's schema, so that handlers outlast an upgrade.
    """
    times_releases: bool = False
    """Whether a parked event is judged at the time of its release, and not of its arrival."""
    unexpected_fault: Reason = Reason.BAD_ATTRIBUTE
    """The reason for a record whose reading failed in a way that nobody foresaw."""
    input_alarm: AlarmKind = AlarmKind.REJECTION
    """The kind of alarm for a raw partition that cannot be read. An older release stops at a
    reason or a kind that it does not know, so version 1 borrows the nearest that it has."""
    has_several_causes: bool = False
    """Whether an event may carry more than one token."""
    observe_delivers_all: bool = False
    """Whether observe mode waives every refusal, and not only those of the wiring's own rules."""
    notes: frozenset[str] = FIRST_NOTES
    """The types that are a runtime's notes, and not events."""
    stops_calls: bool = False
    """Whether the judge follows tries, gives permits, publishes halts and takes cancellations."""
    remembers_slow_steps: bool = False
    """Whether `rounds` and `repeats` last as long as tokens, and a late token raises an alarm."""
    newest_terms: int = 1
    """The newest format of a grant that it admits."""
    bounds_allowances: bool = False
    """Whether a grant that names no allowance for the budget that was spent still gets a limit."""
    reads_prose: bool = False
    """Whether a type's `prose` takes effect."""
    names_union_branches: bool = False
    """Whether an Avro value says which branch of a union it is, where its data does not."""
    joins_by_value: bool = False
    """Whether a way back sees through spellings, and one that never fits raises an alarm."""
    counts_outside_calls: bool = False
    """Whether a handler's call that comes back through a source is one of its `rounds`."""
    revises_paths: bool = False
    """Whether a policy that corrects a false loop also holds for the paths built before it."""
    grants_ranges: bool = False
    """Whether one grant may release all that a wiring had suppressed in a range of time."""
    keys: tuple[str, ...] = ()
    """The topology keys that it adds. Each defaults to None, so it is journalled only when set."""
    changes: tuple[str, ...] = ()
    """What `apply --upgrade` tells the operator."""


VERSIONS = (
    Version(number=1),
    Version(
        number=2,
        schemas={"journal": 2, "control": 2},
        times_releases=True,
        unexpected_fault=Reason.UNREADABLE,
        input_alarm=AlarmKind.INPUT,
        has_several_causes=True,
        observe_delivers_all=True,
        notes=NOTES,
        stops_calls=True,
        remembers_slow_steps=True,
        newest_terms=2,
        bounds_allowances=True,
        reads_prose=True,
        names_union_branches=True,
        joins_by_value=True,
        counts_outside_calls=True,
        revises_paths=True,
        grants_ranges=True,
        keys=(
            "min_version",
            "budget.age",
            "budget.bytes",
            "account_budget",
            "wirings.*.reserve",
            "wirings.*.budget",
            "wirings.*.account",
            "wirings.*.account_from",
            "wirings.*.recovery",
            "wirings.*.max_bytes",
            "wirings.*.read_from",
            "wirings.*.subject_from_key",
            "wirings.*.when",
            "wirings.*.deliver_to",
            "wirings.*.ordered",
            "wirings.*.cause",
            "wirings.*.content_type",
            "wirings.*.step_rule",
            "wirings.*.decode",
            "wirings.*.split",
            "wirings.*.type_when",
            "wirings.*.renamed_from",
        ),
        changes=(
            "A parked event is judged at the time of its release. Rates, subject limits and "
            "expected echoes count from then, and no longer from its first arrival.",
            "Consumers may see the new reason `unreadable` and the new kind of alarm `input`.",
            "Observe mode delivers every record that it can carry, with the reason. That includes "
            "resends, unreadable records and events past a lineage's budget.",
            "An event may carry several lineage tokens, and joins the lineage of the deepest.",
            "A wiring may set `deliver_to`, `ordered`, `when`, `cause`, `content_type`, "
            '`read_from`, `subject_from_key`, `max_bytes` and rule = "relay", and a handler may '
            "set `token_header`.",
            "Python handlers report spending as it happens, and make no call for a lineage whose "
            "tokens or cost are spent. They read the topics `permits` and `halts`, so add the "
            "ACLs that `lockgroove acls` prints first.",
            "Reservations, accounts, `budget.age`, `budget.bytes`, a source's `budget`, a wiring's "
            "`recovery` and `lockgroove cancel` are available. Consumers may see the reasons "
            "`age`, `bytes`, `account` and `cancelled`, and runtimes' notes in budget-exhausted.",
            "A loop that `call.step` finds is a note in suppressed-loop, and no longer a failed "
            "call. A type's `prose` takes effect, and raises the new kind of alarm `rehash`.",
            "`rounds` and `repeats` last as long as tokens do, and a grant's allowance always has "
            "a limit where its lineage has one.",
            "A wiring may set `decode`, `split`, `type_when` and lists of paths. Consumers may "
            "see reasons such as `bad-gzip` and `empty-batch`.",
            "`echoes.match` compares by value, and `join_id_from` reads a list of message ids. Of "
            "several markers in a text, the newest counts. A handler's `rounds` also counts its "
            "calls that come back through a source.",
            "An Avro record in a union with other records, or with a subject named after it, "
            "gains the member `-type`. An enum or bytes that a union leaves unclear gains "
            "`<field>-type` beside it. Handlers get these, and they count in fingerprints. An "
            "Avro schema of `bytes` is read as Confluent's serializers write it.",
            "A new `repeats`, or settings that tell more payloads apart, also hold for lineages "
            "that are under way. `recover release` and a wiring's `renamed_from` are available.",
            "The journal and the control topic are written with schemas/journal.v2.avsc. "
            "Verdicts, alarms, recovery records and tokens keep their formats.",
        ),
    ),
)
OLDEST, NEWEST = VERSIONS[0], VERSIONS[-1]


def version_numbered(number: int) -> Version:
    if not 1 <= number <= NEWEST.number:
        raise LockgrooveError(
            f"this release of Lockgroove supports deployment versions 1 to {NEWEST.number}, not "
            f"{number}; run a newer release"
        )
    return VERSIONS[number - 1]


def require_readable(table_version: int) -> None:
    if table_version > NEWEST.number:
        raise LockgrooveError(
            f"the state has format version {table_version}, but this release reads only up to "
            f"{NEWEST.number}; run a newer release"
        )


def versions_needed(settings: Mapping[str, Any]) -> dict[str, int]:
    """The keys of a topology that version 1 lacks, with the version that each needs."""
    return {
        key: value if key == "min_version" else version.number
        for version in VERSIONS
        for pattern in version.keys
        for key, value in _find(settings, pattern.split("."))
    }


def _find(table: Mapping[str, Any], steps: list[str]) -> Iterator[tuple[str, Any]]:
    """`*` stands for any name that the user chose, as in `wirings.*.topic`."""
    first, *rest = steps
    for name in table if first == "*" else table.keys() & {first}:
        if rest:
            yield from ((f"{name}.{key}", value) for key, value in _find(table[name], rest))
        else:
            yield name, table[name]
