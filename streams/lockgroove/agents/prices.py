"""What a model request costs: by the user's price if there is one, or else by genai-prices."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from lockgroove.core.model.amounts import parse_amount
from lockgroove.core.model.errors import LockgrooveError


class UnknownPriceError(LockgrooveError):
    """A model with no known price was about to be used under a cost limit."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self.model = model

    def __str__(self) -> str:
        return (
            f"there is a cost limit, but no price is known for the model {self.model!r}; "
            f"give the adapter prices={{{self.model!r}: Price(input=..., output=...)}}"
        )


@dataclass(frozen=True, kw_only=True)
class Price:
    """What a million tokens cost."""

    input: int | float | str | Decimal
    output: int | float | str | Decimal

    def __post_init__(self) -> None:
        if parse_amount(str(self.input)) is None or parse_amount(str(self.output)) is None:
            raise ValueError("a price must be a finite number that is not negative")


class ModelName(NamedTuple):
    name: str
    provider: str | None = None


class TokenCount(NamedTuple):
    input: int = 0
    """With the cached ones."""
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output


def cost_of(
    model: ModelName,
    count: TokenCount,
    prices: Mapping[str, Price],
    reported: Decimal | None = None,
) -> Decimal | None:
    """None if no price is known. `reported` is the framework's own figure."""
    if price := prices.get(model.name):
        per_input, per_output = Decimal(str(price.input)), Decimal(str(price.output))
        return (count.input * per_input + count.output * per_output) / 1_000_000
    return _listed_cost(model, count) if reported is None else reported


def _listed_cost(model: ModelName, count: TokenCount) -> Decimal | None:
    import genai_prices  # It comes with the extras, and `Price` is of use without them.

    # The library refuses more cached tokens than input tokens, which some servers report.
    usage = genai_prices.Usage(
        input_tokens=max(count.input, count.cache_read + count.cache_write),
        output_tokens=count.output,
        cache_read_tokens=count.cache_read,
        cache_write_tokens=count.cache_write,
    )
    # A framework's name for a provider is often that of the protocol, such as "openai".
    readings = [model, ModelName(model.name)]
    *route, bare = model.name.split("/")
    if route:  # Such as "litellm/anthropic/claude-sonnet-4-5".
        readings.append(ModelName(bare, route[-1]))
    for name, provider in readings:
        with suppress(LookupError):
            price = genai_prices.calc_price(usage, name, provider_id=provider)
            return Decimal(price.total_price)
    return None
