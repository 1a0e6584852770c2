"""Tokens and cost as exact decimals."""

from decimal import ROUND_UP, Context, Decimal, InvalidOperation
from typing import NamedTuple

ZERO = Decimal(0)

# With reports held between these two, no sum of them needs more digits than _EXACT keeps.
LARGEST = Decimal("1e30")
_FINEST = Decimal("1e-30")
_EXACT = Context(prec=100, rounding=ROUND_UP)

add = _EXACT.add
subtract = _EXACT.subtract


def parse_amount(report: str) -> Decimal | None:
    """A reported amount, or None if it is negative, not finite or not a number."""
    try:
        amount = Decimal(report)
    except InvalidOperation:
        return None
    if not amount.is_finite() or amount < 0:
        return None
    return _EXACT.normalize(_EXACT.quantize(min(amount.copy_abs(), LARGEST), _FINEST))


def format_amount(amount: Decimal | int) -> str:
    """Plain digits, with no exponent and no trailing zeros."""
    return format(_EXACT.normalize(amount), "f") if amount else "0"


class Amounts(NamedTuple):
    """Tokens and cost together. Each operation treats the two apart."""

    tokens: Decimal = ZERO
    cost: Decimal = ZERO

    def plus(self, other: "Amounts") -> "Amounts":
        return Amounts(add(self.tokens, other.tokens), add(self.cost, other.cost))

    def beyond(self, other: "Amounts") -> "Amounts":
        """By how much it exceeds `other`, which is never less than 0."""
        return Amounts(*(max(one, ZERO) for one in map(subtract, self, other)))

    def at_least(self, other: "Amounts") -> "Amounts":
        return Amounts(*map(max, self, other))


NO_AMOUNTS = Amounts()
