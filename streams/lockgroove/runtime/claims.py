"""What one handler knows of its recovery attempts, from the notices of the recovery topic."""

from lockgroove.core.model.phases import Phase
from lockgroove.wire.controls import ControlLog
from lockgroove.wire.envelopes import NoticeRecord


class Claims:
    def __init__(self, wiring: str, former_names: tuple[str, ...] = ()) -> None:
        self._wiring, self._names = wiring, (wiring, *former_names)
        self._unclaimed: dict[str, NoticeRecord] = {}
        self._winners: dict[str, str] = {}

    def rename(self, wiring: str) -> None:
        self._wiring, self._names = wiring, (wiring, *self._names)

    def note(self, record: NoticeRecord) -> None:
        notice = record.notice
        if notice.to not in self._names or notice.phase is None:
            return
        if notice.phase is Phase.ADMITTED:
            self._unclaimed[notice.grant] = record
        else:
            self._unclaimed.pop(notice.grant, None)
        if notice.phase is Phase.CLAIMED:
            self._winners[notice.grant] = notice.request or ""
        else:
            self._winners.pop(notice.grant, None)

    def next_to_claim(self, controls: ControlLog) -> NoticeRecord | None:
        """None while the wiring is stopped, as the attempt's output would only be parked."""
        if not self._unclaimed or controls.is_stopped(self._wiring):
            return None
        is_wired = self._wiring in controls.handler_policy(self._wiring).topology.wirings
        return next(iter(self._unclaimed.values())) if is_wired else None

    def is_answered(self, grant: str) -> bool:
        return grant not in self._unclaimed

    def is_won(self, grant: str, nonce: str) -> bool:
        return self._winners.get(grant) == nonce
