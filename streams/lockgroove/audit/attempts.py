"""What became of a grant, in words that `why` and the console share."""

from lockgroove.audit.history import History
from lockgroove.core.model.phases import MEANINGS, Phase
from lockgroove.recovery.status import Status

_ENDINGS = {
    Phase.ADMITTED: "{to} has not claimed it yet.",
    Phase.CLAIMED: "{to} has claimed it, and has not answered yet.",
    Phase.ACCEPTED: "{to} handled it, and its output was accepted.",
    Phase.NOT_ACCEPTED: "{to} handled it, but emitted a type that the grant does not accept.",
    Phase.FAILED: "It failed{why}.",
    Phase.ABANDONED: "{to} claimed it, and did not answer by the deadline.",
    Phase.EXPIRED: "It expired before {to} claimed it, so no handler got it.",
    Phase.REVOKED: "It was revoked{by}{claimed}{why}.",
    Phase.RELEASED: "The event was judged again, as {output}.",
}


def describe_grant(history: History, status: Status) -> str:
    name = status.range.wiring if status.range else status.to
    now = history.new_name(name) if name else None
    return _outcome(history, status) + (f" {name} has since been renamed to {now}." if now else "")


def _outcome(history: History, status: Status) -> str:
    last = [one for one in status.history if one.phase or not status.phase][-1]
    if status.phase is None:
        why = MEANINGS[last.denial] if last.denial else "no reason was given"
        return f"Grant {status.grant or '(unreadable)'} was not admitted: {why}."
    what = f"one attempt by {status.to}" if status.to else "a release"
    what = f"the release of {status.covered}" if status.covered else what
    began = f"Grant {status.grant}, for {what}, was never admitted."
    if approval := status.approval:
        began = f"{approval.approver} approved {what}, in grant {status.grant}: {approval.reason}"
        began += "" if began.endswith((".", "!", "?")) else "."
    if status.range:
        began += f" {_describe_releases(history.index.endings(status.grant))}"
    if status.range and status.phase is Phase.RELEASED:
        return began
    claimed = f" after {status.to} had claimed it"
    if not status.was_claimed:
        claimed = " before any handler got it" if status.attempt else ""
    ending = _ENDINGS[status.phase].format(
        to=status.to,
        by=f" by {last.by}" if last.by else "",
        why=f": {last.why.rstrip('.')}" if last.why else "",
        claimed=claimed,
        output=last.output,
    )
    return f"{began} {ending}"


def _describe_releases(endings: dict[str, int]) -> str:
    if not (total := sum(endings.values())):
        return "No event has been released under it."
    each = ", ".join(f"{count:,} {verdict}" for verdict, count in endings.items())
    return f"It has released {total:,} event{'s' * (total != 1)}: {each}."
