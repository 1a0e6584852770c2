"""What an owner is told about a raw partition that cannot be read."""

from lockgroove.core.model.inputs import InputRecord, Trouble
from lockgroove.core.model.verdict import Signal
from lockgroove.core.policy.compiled import Policy

_ACCEPT = "To give them up and read on, run `lockgroove input accept-loss`."

MEANINGS: dict[str, str] = {
    Trouble.RECORDS_LOST: "is paused, because records were deleted before they were read",
    Trouble.UNREADABLE_BATCH: "is paused at a batch that the Kafka client cannot open",
    Trouble.OPEN_TRANSACTION: "cannot be read past a transaction that a producer has left open",
    Trouble.ACCESS_DENIED: "is paused, because the worker is not allowed to read it",
    Trouble.TOPIC_MISSING: "does not exist",
    Trouble.TOPIC_RECREATED: "was deleted and created again, and is being read from its start",
}
FIXES: dict[str, str] = {
    Trouble.RECORDS_LOST: f"Those records will never get a verdict. {_ACCEPT}",
    Trouble.UNREADABLE_BATCH: (
        "If it is only large, raise receive.message.max.bytes and restart the workers, and its "
        f"records are read. {_ACCEPT}"
    ),
    Trouble.OPEN_TRANSACTION: (
        "Have the producer commit, or abort the transaction with Kafka's kafka-transactions.sh. "
        "Nothing is lost, and reading then resumes by itself."
    ),
    Trouble.ACCESS_DENIED: (
        "Add the worker's ACLs, which `lockgroove acls` prints. Reading then resumes by itself."
    ),
    Trouble.TOPIC_MISSING: (
        "Create the topic, or remove its wiring. Unless it is adopted, "
        "`lockgroove apply` creates it."
    ),
    Trouble.TOPIC_RECREATED: "Any record that was still unread in the old topic is lost.",
}


def describe(state: InputRecord, trouble: Trouble) -> str:
    return f"{state.place} {MEANINGS[trouble]}" + (f" ({state.detail})" if state.detail else "")


def fix_for(state: InputRecord, trouble: Trouble) -> str:
    """With the whole command, where there is one."""
    whole = f"accept-loss {state.topic} {state.partition} --reason TEXT`"
    return FIXES[trouble].replace("accept-loss`", whole)


def input_signal(state: InputRecord, trouble: Trouble, policy: Policy) -> Signal:
    """The grants topic belongs to no wiring, so its owner is `nobody`."""
    wiring = policy.topology.inputs().get(state.topic, "")
    return topic_signal(
        str(trouble), state.topic, wiring, describe(state, trouble), policy, state.time
    )


def topic_signal(
    reason: str, topic: str, wiring: str, detail: str, policy: Policy, time: int
) -> Signal:
    """About a topic and no event. The topic's name stands in where it has no wiring."""
    return Signal(
        kind=policy.version.input_alarm,
        wiring=wiring or topic,
        owner=policy.wiring(wiring).owner,
        reason=reason,
        event="",
        root="",
        type="",
        time=time,
        detail=detail,
    )
