"""What an owner is told about delivered events that cannot reach their topic."""

from lockgroove.core.alarms.inputs import topic_signal
from lockgroove.core.model.verdict import Signal
from lockgroove.core.policy.compiled import Policy

UNDELIVERABLE, STALLED, LOST = "undeliverable", "delivery-stalled", "delivery-lost"

FIXES = {
    UNDELIVERABLE: (
        "Create the topic with `lockgroove apply`, add the worker's ACLs, or correct the topic's "
        "settings. Nothing is lost, and delivery then resumes by itself, in order."
    ),
    STALLED: (
        "Check that every partition of the journal has a worker. If the earlier record was deleted "
        "before it was judged, apply `ordered = false` to the topic's wirings to let the others "
        "go, and then turn it on again."
    ),
    LOST: "Their verdicts and payloads are in the journal for as long as it keeps them.",
}


def delivery_signal(reason: str, topic: str, detail: str, policy: Policy, time: int) -> Signal:
    """`topic` is a raw topic or a `deliver_to` topic."""
    topology = policy.topology
    wiring = topology.destinations().get(topic, [topology.inputs().get(topic, "")])[0]
    return topic_signal(reason, topic, wiring, detail, policy, time)
