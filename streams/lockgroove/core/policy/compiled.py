"""A topology compiled for the hot path."""

from functools import lru_cache
from typing import Any, NamedTuple

from lockgroove.core.fingerprint.jsonpath import NOTHING, Matcher, compile_paths
from lockgroove.core.fingerprint.jsonvalue import scalar_text
from lockgroove.core.fingerprint.normaliser import Normaliser
from lockgroove.core.fingerprint.patterns import Mask, any_matches, may_overlap, name_matches
from lockgroove.core.policy.reading import TypeWhen
from lockgroove.core.policy.topology import Topology, TypeRules, Wiring
from lockgroove.core.policy.values import listed
from lockgroove.core.policy.versions import NEWEST, Version

NOBODY = Wiring(kind="handler", owner="nobody")
"""Stands in for a wiring that was removed while its records were on their way."""


class TypePolicy(NamedTuple):
    pattern: str | None
    """The `[types]` table that applies."""
    rules: TypeRules
    normaliser: Normaliser
    prose: Matcher | None = None


JoinedPaths = tuple[Matcher, ...]
"""Most often one path. Several stand for their values, joined with `/`."""


class Attributes(NamedTuple):
    """Where a wiring's plain records keep their attributes. The first that is present counts."""

    type: tuple[JoinedPaths, ...] = ()
    subject: tuple[JoinedPaths, ...] = ()
    id: tuple[JoinedPaths, ...] = ()


class TypeRule:
    """One entry of `type_when`."""

    def __init__(self, settings: TypeWhen) -> None:
        self.type = settings.type
        self._path = compile_paths([settings.path])
        self._matches = None if settings.matches is None else Mask(settings.matches)
        self._unless = None if settings.unless is None else Mask(settings.unless)

    def holds(self, payload: Any) -> bool:
        """An array stands for its items, as a header that was sent twice is one."""
        matches = (one if type(one) is list else [one] for one in self._path.all(payload))
        return any(self._fits(value) for some in matches for value in some)

    def _fits(self, value: Any) -> bool:
        if value is None or value is NOTHING:
            return False
        text = str(value).lower() if type(value) is bool else scalar_text(value) or ""
        return (self._matches is None or self._matches.is_in(text)) and not (
            self._unless and self._unless.is_in(text)
        )


_NO_PATHS = Attributes()
_NO_SETTINGS = TypePolicy(None, TypeRules(), Normaliser(TypeRules()))


class Policy:
    def __init__(self, topology: Topology, version: Version = NEWEST) -> None:
        self.topology = topology
        self.version = version
        self.renames = topology.renames()
        # Records that are on their way, or were refused, may have a wiring's former name.
        self._wirings = topology.wirings | {
            former: topology.wirings[name] for former, name in self.renames.items()
        }
        self._attributes = {
            name: Attributes(*map(_matchers, (one.type_from, one.subject_from, one.id_from)))
            for name, one in self._wirings.items()
        }
        self.type_rules = {
            name: list(map(TypeRule, one.type_when))
            for name, one in self._wirings.items()
            if one.type_when
        }
        writers = topology.writers()
        self.claimed = frozenset(
            name
            for name, wiring in topology.wirings.items()
            if wiring.when or len(writers[topology.raw_topic(name)]) > 1
        )
        """The wirings that a record's content names, with no ACL behind it."""
        self.has_baggage_handlers = any(
            wiring.kind == "handler" and wiring.token_header == "baggage"
            for wiring in topology.wirings.values()
        )
        self.budgets = {name: topology.budget_of(name) for name in self._wirings}
        self.counts_bytes = any(budget.bytes for budget in self.budgets.values())
        self._reshapes_all = topology.delivered_format == "passthrough" or self.has_baggage_handlers
        self._types = {
            pattern: TypePolicy(pattern, rules, Normaliser(rules), _matcher(rules.prose))
            for pattern, rules in topology.types.items()
        }
        # Producers choose types, so the caches are bounded.
        self.for_type = lru_cache(maxsize=4096)(self._for_type)
        self.consumes = lru_cache(maxsize=4096)(self._consumes)

    def follows(self, topology: Topology) -> bool:
        """Whether applying that topology would change nothing."""
        return self.topology.document() == topology.as_of(self.version).document()

    def wiring(self, name: str) -> Wiring:
        return self._wirings.get(name, NOBODY)

    def current_name(self, wiring: str) -> str:
        return self.renames.get(wiring, wiring)

    def attributes(self, wiring: str) -> Attributes:
        return self._attributes.get(wiring, _NO_PATHS)

    def reshapes(self, wiring: str) -> bool:
        """Whether its delivered records are anything but a verdict on the delivered topic."""
        return self._reshapes_all or self.wiring(wiring).deliver_to is not None

    def sole_consumer(self, type: str) -> str | None:
        wirings = self.topology.wirings.items()
        found = [name for name, wiring in wirings if any_matches(wiring.consumes, type)]
        return found[0] if len(found) == 1 else None

    def may_be_must_deliver(self, pattern: str) -> bool:
        """Whether any type that fits `pattern` could be a must-deliver one."""
        if "*" not in pattern:
            return self.for_type(pattern).rules.must_deliver
        return any(
            rules.must_deliver and may_overlap(pattern, name)
            for name, rules in self.topology.types.items()
        )

    def _for_type(self, name: str) -> TypePolicy:
        if name in self._types:
            return self._types[name]
        fitting = [pattern for pattern in self._types if name_matches(pattern, name)]
        return self._types[max(fitting, key=len)] if fitting else _NO_SETTINGS

    def _consumes(self, wiring: str, type: str) -> bool:
        declared = self.wiring(wiring).consumes
        return not declared or any_matches(declared, type)


def _matcher(path: str | None) -> Matcher | None:
    return compile_paths([path]) if path else None


def _matchers(paths: str | tuple[str | tuple[str, ...], ...] | None) -> tuple[JoinedPaths, ...]:
    return tuple(tuple(compile_paths([one]) for one in listed(some)) for some in listed(paths))
