"""Tokens and cost as exact decimals."""

from decimal import ROUND_UP, Context, Decimal, InvalidOperation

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
