"""Records that stopped the first release."""

from chaos.poison import COMPOSE_ALIKE, NUL_CHARSET, changing_ids, deep_array
from lockgroove.wire.outgoing import binary_event

__all__ = ["COMPOSE_ALIKE", "NUL_CHARSET", "changing_ids", "deep_array", "record"]


def record(value, cause=None, type="t", content_type="application/json"):
    return binary_event({"type": type, "lineagetoken": cause and cause.token}, value, content_type)
