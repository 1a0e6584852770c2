"""`check --strict`, `apply --dry-run --exit-code`, and the schema that `init` writes."""

import json

import pytest

from lockgroove.kafka.topics import alter_topics, topic_settings
from lockgroove.topology import load_topology
from lockgroove.topology.checks import warnings
from tests.support.programs import ROOT, eventually, lockgroove
from tests.support.topics import delete_topic

SOURCE = '[wirings.{0}]\nkind = "source"\nowner = "o"\n'


def test_init_points_editors_to_a_schema_and_check_says_when_it_is_stale(tmp_path):
    lockgroove("init", "my team/a.toml", cwd=tmp_path)
    file, schema = tmp_path / "my team/a.toml", tmp_path / "my team/topology.schema.json"
    assert file.read_text().startswith("#:schema ./topology.schema.json\n\n")
    assert schema.read_text() == lockgroove("check", "--schema", cwd=tmp_path).stdout
    assert "--schema" not in lockgroove("check", "--strict", file).stdout

    schema.write_text("{}")
    refresh = "lockgroove check --schema > 'my team/topology.schema.json'"
    assert refresh in lockgroove("init", "my team/b.toml", cwd=tmp_path).stdout
    assert refresh in lockgroove("check", "--strict", "my team/b.toml", cwd=tmp_path).stdout
    assert schema.read_text() == "{}"


@pytest.mark.parametrize("file", sorted(ROOT.glob("topology/*.toml")), ids=lambda file: file.name)
def test_a_ready_topology_has_no_warning(file):
    assert list(warnings(load_topology(file))) == []


def test_strict_fails_on_each_warning_that_is_not_allowed(tmp_path):
    file = tmp_path / "topology.toml"
    file.write_text(f'name = "a"\n{SOURCE.format("cron")}mode = "observe"')
    assert "is valid" in lockgroove("check", file).stdout
    failed = lockgroove("check", file, "--strict", status=1)
    assert "is valid" not in failed.stdout
    assert "--allow wirings.cron --allow wirings.cron.mode" in failed.stderr

    some = ("check", file, "--strict", "--allow", "wirings.cron")
    report = json.loads(lockgroove(*some, "--json", status=1).stdout)
    assert (report["ok"], len(report["warnings"])) == (False, 2)
    assert [one.split(": ")[1] for one in report["errors"]] == ["wirings.cron.mode"]
    passed = lockgroove(*some, "--allow", "wirings.cron.mode", "--allow", "wirings.gone")
    assert "--allow wirings.gone is not needed" in passed.stderr
    lockgroove("check", file, "--allow", "wirings.cron", status=2)


def test_exit_code_tells_drift_from_an_error_and_changes_nothing(deploy):
    top, a, b = 'name = "x"\npartitions = 1\n', SOURCE.format("a"), SOURCE.format("b")
    site = deploy(top + a + b)
    ask = ("apply", "--dry-run", "--exit-code")

    def delete(topic):
        delete_topic(site, topic)
        eventually(lambda: topic not in site.cluster.partition_counts())

    assert "no deployment" in site.cli(*ask, status=1).stderr
    site.cli("apply", "--exit-code", status=2)
    site.worker().ready().stop()
    site.write(f"{top}retention = '1w' # the default\n{a}{b}")
    assert site.json(*ask, "--upgrade")[0]["drift"] is False

    site.write(f"{top}budget.depth = 5\n{a}{b}")
    assert "budget.depth: 1000 -> 5" in site.cli(*ask, status=3).stdout
    assert site.json("apply", "--dry-run")[0]["drift"] is True
    site.write(top + b + a)
    assert 'wirings (order): ["a", "b"] -> ["b", "a"]' in site.cli(*ask, status=3).stdout
    site.write(f"{top}{a}{b}topic = '$NAME-absent'")
    assert "Kafka has no topic" in site.cli(*ask, status=1).stderr

    site.write(top + a + b)
    delete(raw := site.topology.raw_topic("b"))
    (report,) = site.json(*ask, status=3)
    assert (report["policy"], report["changes"], report["new_topics"]) == (1, [], [raw])
    site.cli("apply")
    site.cli(*ask)

    site.write(f"{top}{a}{b}max_bytes = 200000")
    assert site.json("apply")[0]["topic_settings"] == [], "that is a change, which it makes"
    alter_topics(site.cluster, "retention.ms", {site.names.journal: "-1"})
    alter_topics(site.cluster, "max.message.bytes", {raw: "900000"})
    eventually(lambda: topic_settings(site.cluster, [raw])[raw]["max.message.bytes"] == "900000")
    assert "deletes the older records" in site.cli("apply").stdout
    drifted = site.json(*ask, status=3)[0]["topic_settings"]
    assert [(one["topic"], one["actual"], one["wanted"]) for one in drifted] == [
        (site.names.journal, "-1", "2592000000"),
        (raw, "900000", "200000"),
    ]
    fixes = {one["fix"] for one in site.json("doctor", status=1)[0]["findings"]}
    assert fixes >= {one["command"] for one in drifted}
    delete(site.names.signals)
    assert "Kafka no longer has" in site.cli(*ask, status=1).stderr
