"""Existing topics on a real broker, with wirings that deliver them to others."""

from lockgroove.kafka.reader import Reader

GUARDED = """
name = "test"
partitions = 4
kill_switch.loops = 0

[wirings.start]
kind = "source"
owner = "platform"
emits = ["t"]

[wirings.sync]
kind = "handler"
owner = "billing-team"
topic = "$NAME-customers"
deliver_to = "$NAME-customers.guarded"
type = "customer.updated"
token_header = "baggage"
cause = "optional"
consumes = ["t", "customer.updated"]
"""


def topics_of(site):
    wiring = site.topology.wirings["sync"]
    return wiring.topic, wiring.deliver_to


def read(site, topic):
    with Reader(site.cluster, site.names.readers) as reader:
        return list(reader.read_topic(topic))


def baggage(token):
    return [("baggage", f"lineagetoken={token}".encode())]
