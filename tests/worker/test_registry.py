import json
from uuid import UUID

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from lockgroove import Event
from tests.support.memory import outcome, topology_text
from tests.support.programs import eventually
from tests.support.registry import registry


def test_avro_in_and_out_and_an_outage_that_rejects_nothing(deploy, tmp_path):
    with registry(tmp_path) as schemas:
        top = f'schema_registry = "{schemas.url}"'
        site = deploy(topology_text(top=top, start='type = "t"', a='type = "t"', partitions=2))
        worker = site.worker().ready()
        client = SchemaRegistryClient({"url": schemas.url})

        def serialised(name, value, **fields):
            fields = [{"name": field, "type": type} for field, type in fields.items()]
            schema = json.dumps({"type": "record", "name": name, "fields": fields})
            return AvroSerializer(client, schema)(
                value, SerializationContext(name, MessageField.VALUE)
            )

        data = {"n": 1, "s": "x"}
        one, other = (
            serialised("A", data, n="int", s="string"),
            serialised("B", data, s=["null", "string"], n="double"),
        )
        (root,) = site.ask_all("start", [(b"k", one, [])])
        assert Event.of(root).data == data
        token = [("ce_lineagetoken", root.token)]
        guid = [("__value_schema_id", b"\x01" + UUID(int=int.from_bytes(other[1:5])).bytes)]
        sent = [
            (other, []),
            (other[5:], guid),
            (json.dumps(data), []),
            (one[:-1], []),
            (b"\0\0\1\0\0x", []),
        ]
        judged = site.ask_all("a", [(b"k", value, token + headers) for value, headers in sent])
        assert sorted(map(outcome, judged)) == [
            "rejected:bad-avro",
            "rejected:unknown-schema",
            *["suppressed-loop:loop"] * 3,
        ]

        new = [serialised(f"C{n}", {"n": n}, n="long") for n in range(2)]
        for number, schemas.status in enumerate((503, 404)):
            before, warned = len(site.verdicts()), worker.log.count("wait for the schema")
            site.send_all("start", [(b"k", value, []) for value in (new[number], b'"behind"')])
            eventually(lambda warned=warned: worker.log.count("wait for the schema") > warned + 1)
            assert outcome(site.emit("b", root, number)) == "delivered"
            assert len(site.verdicts()) == before + 1
            schemas.status = None
            assert [Event.of(one).data for one in site.verdicts(before + 3)[-2:]] == [
                {"n": number},
                "behind",
            ]

        eventually(lambda: site.read("alarms"))
        for topic, field in {
            "journal": "entry",
            "delivered": "token",
            "suppressed-loop": "cycle",
            "alarms": "summary",
        }.items():
            context = SerializationContext(site.names.of(topic), MessageField.VALUE)
            read = [
                AvroDeserializer(client)(message.value(), context) for message in site.read(topic)
            ]
            assert read
            assert all(datum[field] for datum in read)
    assert site.json("replay")[0]["mismatches"] == 0
    assert site.json("replay", "--what-if", site.file)[0]["changes"] == []


def test_a_framed_payload_stays_framed_on_its_own_topic_and_a_handler_gets_its_value(
    deploy, tmp_path
):
    with registry(tmp_path) as schemas:
        start = 'type = "t"\ndeliver_to = "$NAME.out"'
        top = f'schema_registry = "{schemas.url}"'
        site = deploy(topology_text(top=top, start=start, a='consumes = ["t"]\nordered = true'))
        site.worker().ready()
        schema = json.dumps(
            {"type": "record", "name": "A", "fields": [{"name": "n", "type": "int"}]}
        )
        serialise = AvroSerializer(SchemaRegistryClient({"url": schemas.url}), schema)
        framed = serialise({"n": 7}, SerializationContext("A", MessageField.VALUE))
        site.ask_all("start", [(b"k", framed, [])])
        assert [one.value() for one in site.read("out")] == [framed]

        schemas.status = 503
        handlers = site.handlers("app.handler('a')(lambda e, call: call.emit('seen', e.data))")
        handlers.wait_for("the schema registry is unavailable")
        schemas.status = None
        assert Event.of(site.verdicts(2)[-1]).data == {"n": 7}
