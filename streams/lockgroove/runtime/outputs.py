"""The raw records of one call: its events and its notes, each with the cause's token."""

from typing import Any

from lockgroove.core.model.enums import NOTES
from lockgroove.core.policy.compiled import Policy
from lockgroove.runtime.call import Draft
from lockgroove.wire.embedded_tokens import has_baggage_token, with_baggage_token
from lockgroove.wire.envelopes import Judged, trace_headers
from lockgroove.wire.outgoing import Outgoing, binary_event, encode_data
from lockgroove.wire.shared_topics import as_written_by

_LONGEST_KEY_OF_A_NOTE = 4096


def note(type: str, data: Any = None) -> Draft:
    return Draft(type, *encode_data(data), None, None, [])


class Outputs:
    def __init__(self, wiring: str, judged: Judged, policy: Policy) -> None:
        self._wiring, self._judged, self._settings = wiring, judged, policy.wiring(wiring)

    def record(self, name: str, draft: Draft, report: dict[str, str]) -> Outgoing:
        """Its id comes from `name`, and so is the same on a rerun."""
        verdict, token, cause = self._judged
        subject = (cause.subject if draft.subject is None else draft.subject) or None
        attributes = {
            "id": f"{verdict.event}/{self._wiring}/{name}",
            "source": self._wiring,
            "type": draft.type,
            "subject": subject,
            "lineagetoken": token and ",".join((token, *draft.causes)),
            **report,
        }
        # Some key there must be, or the outputs of one call could overtake each other.
        key = draft.key or cause.key or subject or verdict.root
        if draft.type in NOTES and len(key) > _LONGEST_KEY_OF_A_NOTE:
            key = verdict.root
        event = binary_event(attributes, draft.value, draft.content_type, key)
        traces = trace_headers(cause)
        if token and has_baggage_token(traces):  # It may still hold the token of the cause's cause.
            traces = with_baggage_token(traces, token)
        headers = [*event.headers, *(dict(traces) | dict(draft.headers)).items()]
        return event._replace(headers=as_written_by(self._settings, headers))

    def try_note(self, type: str, data: Any, attributes: dict[str, str]) -> Outgoing:
        return self.record("try", note(type, data), attributes)
