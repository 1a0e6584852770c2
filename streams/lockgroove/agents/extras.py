"""Names the extra to install when an adapter's framework is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        import genai_prices  # noqa: F401  # Or it would be missed only at the first request.

        yield
    except ImportError as error:
        advice = f"this adapter needs an extra: pip install 'lockgroove[{extra}]'"
        raise ImportError(advice, name=error.name) from error
