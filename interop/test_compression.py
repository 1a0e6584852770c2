"""Stock kafkajs reads only gzip, so whichever topic we write for it must be in that."""

import pytest

from interop.shop import data
from tests.support.programs import eventually
from tests.support.topics import create_topic

TOPOLOGY = """
name = "shop"
partitions = 1
{top}
wirings.edits = {{ kind = "source", owner = "support-team", type = "contact.edited"{keys} }}
"""
CASES = {
    "delivered": TOPOLOGY.format(top='delivered_format = "passthrough"', keys=""),
    "made-beforehand": TOPOLOGY.format(top="", keys=', deliver_to = "$NAME.made-beforehand"'),
}


@pytest.mark.parametrize("topic", CASES)
def test_kafkajs_reads_a_topic_that_stores_what_the_producer_sent(deploy, services, topic):
    site = deploy(CASES[topic])
    for name in ("made-beforehand", "customers"):
        create_topic(site, site.names.of(name))
    site.worker().ready()
    # The client sends a record uncompressed if that is smaller.
    site.send_all("edits", [(b"ada", b'{"customer": "ada", "owed": 1' + b" " * 5000 + b"}", [])])
    services.crm(site, site.names.of("crm"), [site.names.of(topic)], site.names.of("customers"))
    (output,) = eventually(lambda: site.read("customers"), "the service's output")
    assert data(output) == {"customer": "ada", "owed": 1}
