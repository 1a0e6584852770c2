"""From the tokens that a record carries to its parent, and its other causes."""

from msgspec import Struct
from msgspec.structs import replace

from lockgroove.core.model.enums import Reason, Via
from lockgroove.core.model.journal import Ticket
from lockgroove.core.model.tokens import Keyring
from lockgroove.core.policy.compiled import Policy

MOST_CAUSES = 128
_MARKERS_READ = 16
IN_PAYLOAD = (Via.FIELD, Via.TEXT)


class Causes(Struct, frozen=True, gc=False):
    token: bytes = b""
    """The parent's, or with no parent the first that was named."""
    parent: Ticket | None = None
    fault: Reason | None = None
    links: tuple[Ticket, ...] = ()
    are_too_many: bool = False


class CauseReader:
    def __init__(self, policy: Policy, keyring: Keyring) -> None:
        self._verify = keyring.verify
        self._lifetime = policy.topology.token_lifetime
        self._takes_several = policy.version.has_several_causes

    def read(self, tokens: str | None, via: Via | None, now: int) -> Causes:
        if not tokens:
            return Causes()
        if "," not in tokens or not self._takes_several or via in IN_PAYLOAD:
            return self._one(tokens, via, now)
        named = list(dict.fromkeys(filter(None, map(str.strip, tokens.split(",")))))
        found = [self._one(token, via, now) for token in named[:MOST_CAUSES]] or [Causes()]
        valid = [one.parent for one in found if one.parent]
        # The deepest is the parent, so depth grows around any cycle. A tie goes to the first.
        chosen = max(found, key=lambda one: one.parent.depth if one.parent else -1)
        is_forged = any(one.fault is Reason.BAD_TOKEN for one in found)
        return replace(
            chosen,
            fault=Reason.BAD_TOKEN if is_forged else chosen.fault,
            links=tuple(ticket for ticket in dict.fromkeys(valid) if ticket != chosen.parent),
            are_too_many=len(named) > MOST_CAUSES,
        )

    def newest(self, tokens: list[str]) -> str:
        """Of the markers in one text. A quoted thread may run either way, so both ends are read."""
        ends = tokens[:_MARKERS_READ] + tokens[_MARKERS_READ:][-_MARKERS_READ:]
        tickets = ((self._verify(token.encode(errors="replace")), token) for token in ends)
        ages = {token: (ticket.issued, ticket.depth) for ticket, token in tickets if ticket}
        return max(reversed(ages), key=ages.__getitem__, default=tokens[-1])

    def _one(self, token: str, via: Via | None, now: int) -> Causes:
        signed = token.encode(errors="replace")
        ticket = self._verify(signed)
        if ticket is None:
            return Causes(signed, None, Reason.BAD_TOKEN)
        if now - ticket.issued > self._lifetime:
            # Nobody clears a token from the outside object that holds it.
            return Causes(signed, None, None if via in IN_PAYLOAD else Reason.EXPIRED_CAUSE)
        return Causes(signed, ticket)
