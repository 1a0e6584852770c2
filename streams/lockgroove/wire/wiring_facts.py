"""What the stamp needs to know of a wiring for every record, worked out once."""

from typing import Any

from msgspec import Struct

from lockgroove.core.fingerprint.jsonpath import Matcher, compile_paths
from lockgroove.core.fingerprint.jsonvalue import compose, scalar_text
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.topology import Wiring


class WiringFacts(Struct, frozen=True):
    name: str
    settings: Wiring
    scope: bytes
    """Its first name, which its keyed hashes go by."""
    joins: bool
    is_source: bool
    seeks_token: bool
    """Whether its token may be anywhere but in our own header."""
    has_destination: bool
    has_accounts: bool
    account_path: Matcher | None

    @classmethod
    def of(cls, policy: Policy, name: str) -> "WiringFacts":
        settings = policy.wiring(name)
        return cls(
            name,
            settings,
            scope=(settings.renamed_from[0] if settings.renamed_from else name).encode(),
            joins=settings.needs_joining,
            is_source=settings.kind == "source",
            seeks_token=settings.needs_joining or bool(settings.token_header),
            has_destination=bool(settings.deliver_to),
            has_accounts=bool(settings.account or settings.account_from),
            account_path=compile_paths([settings.account_from]) if settings.account_from else None,
        )

    def account_in(self, payload: Any) -> str | None:
        path = self.account_path
        return compose(scalar_text(path.first(payload)) or "") if path else None
