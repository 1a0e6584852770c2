from contextlib import ExitStack

import pytest
from confluent_kafka.admin import AclBinding, AclBindingFilter

from examples import demo
from examples.rig import Rig, demo_topology
from lockgroove import LockgrooveError
from lockgroove.devbroker.java import find_java
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.sender import Sender
from lockgroove.kafka.settings import parse_settings
from lockgroove.wire.records import Output
from tests.support.groups import commit
from tests.support.programs import lacking, lockgroove
from tests.support.secured import SecuredBroker


@pytest.mark.broker
def test_the_demo_runs_under_tls_scram_and_the_printed_acls(tmp_path, monkeypatch):
    find_java() or lacking("Java 17")
    with SecuredBroker(tmp_path / "kafka") as broker, ExitStack() as stack:
        (tmp_path / "demo.toml").write_text(demo_topology())
        options = "--topology", tmp_path / "demo.toml", "--on-exhausted", "researcher"
        script = lockgroove("acls", *options).stdout
        monkeypatch.setenv("LOCKGROOVE_CLIENT_CONFIG", str(broker.admit(script, "demo")))
        monkeypatch.setenv("LOCKGROOVE_BOOTSTRAP", broker.secured)
        # Dozens of consumers mostly idle, and each empty fetch costs the broker its encryption.
        monkeypatch.setenv("LOCKGROOVE_KAFKA_FETCH_WAIT_MAX_MS", "400")
        rig = Rig(stack, print, "demo")
        demo.play(rig)

        for command in ("wiring stop to-crm", "wiring resume to-crm --release", "replay"):
            rig.lockgroove(*command.split())
        release = "recover release to-crm --since 1h --key id_ed25519 --reason test"
        assert ": delivered" in rig.lockgroove(*release.split())
        rig.lockgroove("cancel", rig.events("question/1")[-1].event_id, "--reason", "enough")
        assert "security" not in "".join(
            line for line in rig.lockgroove("doctor").splitlines() if "warning" in line
        )

        sender = Sender(Cluster(broker.secured, role="wiring-to-crm"))
        sender.write([Output("demo.raw.to-crm", b"{}")])
        for topic in ("raw.to-billing", "journal", "delivered", "control", "grants", "permits"):
            with pytest.raises(LockgrooveError, match="uthoriz"):
                sender.write([Output(f"demo.{topic}", b"{}")])
        _only_the_worker_writes_and_only_consumers_read(broker, rig)
        _doctor_names_a_group_that_it_may_list_but_not_describe(broker, rig)
        wrong = rig.environment | {"LOCKGROOVE_KAFKA_SASL_PASSWORD": "a-wrong-password"}
        said = lockgroove("doctor", env=wrong, status=1).stdout
        assert "uthentication failed" in said
        assert "a-wrong-password" not in said


def _only_the_worker_writes_and_only_consumers_read(broker, rig):
    topic, pricing = "demo.products.guarded", Cluster(broker.secured, role="wiring-pricing")
    with pytest.raises(LockgrooveError, match="uthoriz"):
        Sender(pricing).write([Output(topic, b"{}")])
    visible = pricing.partition_counts()
    assert topic in visible
    assert not visible.keys() & {"demo.prices.guarded", "demo.delivered", "demo.receipts"}

    admin = Cluster(broker.bootstrap, {"security.protocol": "plaintext"}).admin
    rule = "topic", topic, "literal", "User:demo-worker", "*", "write", "deny"
    next(iter(admin.create_acls([AclBinding(*rule)]).values())).result()
    rig.write_plainly("catalogue", "desk", {"product": "desk"})
    rig.wait(lambda: "may not be written" in rig.lockgroove("tail", "alarms"))
    next(iter(admin.delete_acls([AclBindingFilter(*rule)]).values())).result()
    assert len(rig.follow("desk", demo.refused)) == 3


def _doctor_names_a_group_that_it_may_list_but_not_describe(broker, rig):
    administrator = Cluster(broker.bootstrap, {"security.protocol": "plaintext"})
    commit(administrator, ["a-stranger"], "demo.products.guarded")
    rule = "broker", "kafka-cluster", "literal", "User:demo-operator", "*", "describe", "allow"
    next(iter(administrator.admin.create_acls([AclBinding(*rule)]).values())).result()
    rig.wait(lambda: "may bypass the guard: a-stranger (" in rig.lockgroove("doctor"))
    assert "none of the" not in rig.lockgroove("doctor")


def test_a_settings_file_keeps_odd_passwords_and_never_quotes_a_bad_line():
    text = "# c\n A.b = 'x=#y' # d\n[worker]\nsasl.password: 'p' #\n"
    assert parse_settings(text, "f") == {"": {"a.b": "x=#y"}, "worker": {"sasl.password": "'p' #"}}
    for slip in ("[workers]", "isolation.level=read_uncommitted"):
        with pytest.raises(LockgrooveError, match="line 1"):
            parse_settings(slip, "f")
    with pytest.raises(LockgrooveError, match=r"^f: line 2: write it as name=value$"):
        parse_settings("\nhunter2", "f")
