"""How many tokens a model request will take, from its size and from the requests before it."""

import re
from typing import Any

from lockgroove.agents.prices import TokenCount
from lockgroove.agents.values import as_json

_BYTES_PER_TOKEN = 3
_TOKENS_PER_FILE = 1000
# An image costs far fewer tokens than its encoding would as text.
_FILE = re.compile(r"data:[\w/+.-]*;|[A-Za-z0-9+/]{1000}")


def guess_tokens(*contents: object) -> int:
    return sum(_bytes_in(as_json(one)) for one in contents) // _BYTES_PER_TOKEN + 1


class Estimator:
    """Corrects guesses by what the provider counted."""

    def __init__(self) -> None:
        self._last_guess = self._last_input = 0
        self._most_missed = self._most_output = 0

    def estimate(self, guess: int, max_output: int | None) -> TokenCount:
        if guess >= self._last_guess:
            tokens = self._last_input + guess - self._last_guess
        else:  # A short conversation after a long one must not be taken for a long one.
            tokens = min(self._last_input, guess + self._most_missed)
        return TokenCount(tokens, max_output or self._most_output)

    def learn(self, guess: int, count: TokenCount) -> None:
        self._last_guess, self._last_input = guess, count.input
        self._most_missed = max(self._most_missed, count.input - guess)
        self._most_output = max(self._most_output, count.output)


def _bytes_in(value: Any) -> int:
    if isinstance(value, dict):
        return sum(len(key) + _bytes_in(item) for key, item in value.items() if item is not None)
    if isinstance(value, list):
        return sum(map(_bytes_in, value))
    if isinstance(value, str) and _FILE.match(value):
        return _TOKENS_PER_FILE * _BYTES_PER_TOKEN
    return len(str(value).encode(errors="replace"))
