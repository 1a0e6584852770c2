"""The rules and the dashboard, against a real Prometheus and a real Alertmanager."""

import json
import subprocess

import requests

from lockgroove.devbroker.java import free_port
from tests.support.endpoint import Endpoint
from tests.support.memory import topology_text
from tests.support.programs import ROOT, eventually, program

RULES = ROOT / "monitoring" / "rules.yml"


def test_promtool_accepts_the_rules():
    said = subprocess.run([program("promtool"), "check", "rules", RULES], capture_output=True)
    assert said.returncode == 0, said.stdout + said.stderr


def test_a_loop_becomes_a_notification_that_names_the_owner(deploy):
    site = deploy(topology_text())
    metrics, manager, prometheus = (f"127.0.0.1:{free_port()}" for _ in range(3))
    site.worker("disk", "--http", metrics).ready()

    def config(name, content):
        (site.folder / name).write_text(json.dumps(content))  # JSON is YAML
        return f"--config.file={site.folder / name}"

    with Endpoint() as pager:
        routing = {
            "route": {"receiver": "pager", "group_by": ["owner"], "group_wait": "0s"},
            "receivers": [{"name": "pager", "webhook_configs": [{"url": pager.url}]}],
        }
        site.spawn(
            program("prometheus-alertmanager", "alertmanager"),
            config("alertmanager.yml", routing),
            f"--storage.path={site.folder / 'alertmanager'}",
            f"--web.listen-address={manager}",
            "--cluster.listen-address=",
        )
        scraping = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [str(RULES)],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager]}]}]},
            "scrape_configs": [
                {"job_name": "lockgroove", "static_configs": [{"targets": [metrics]}]}
            ],
        }
        site.spawn(
            program("prometheus"),
            config("prometheus.yml", scraping),
            f"--storage.tsdb.path={site.folder / 'prometheus'}",
            f"--web.listen-address={prometheus}",
            "--rules.alert.resend-delay=1s",
        )
        site.emit("a", site.emit("start", data=1), 1)
        (alert,) = json.loads(eventually(lambda: pager.posts)[0].body)["alerts"]
    assert alert["labels"]["alertname"] == "LockgrooveLoop"
    assert alert["annotations"]["summary"] == "a (owner: team-a) closed a loop"

    def answer(expression):
        query = expression.replace("$job", "lockgroove").replace("$__rate_interval", "1m")
        reply = requests.get(f"http://{prometheus}/api/v1/query", {"query": query}, timeout=10)
        return reply.json()["data"]["result"]

    dashboard = json.loads((ROOT / "monitoring" / "grafana-dashboard.json").read_text())
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        eventually(lambda expression=target["expr"]: answer(expression), target["expr"], 20)
