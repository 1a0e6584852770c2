"""The one check that the product makes of itself. The auditor runs the command, as a user would."""

import json
import subprocess
import sys
from pathlib import Path

from chaos.auditor.findings import Check, Findings


def run_replay(bootstrap: str, topology: Path, timeout: float) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "lockgroove", "replay", "--json"]
    command += ["--topology", str(topology), "--bootstrap", bootstrap]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", f"no answer within {timeout:g} seconds")


def check_replay(replay: subprocess.CompletedProcess[str], findings: Findings) -> None:
    try:
        report = json.loads(replay.stdout)
    except ValueError:
        findings.fail(Check.REPLAY, f"it gave no report: {replay.stderr.strip()[-300:]}")
        return
    findings.examined[Check.REPLAY] = report["records"]
    outcome = {name: report[name] for name in ("mismatches", "incomplete")}
    if replay.returncode or any(outcome.values()):
        findings.fail(Check.REPLAY, f"it exited with {replay.returncode}, and says {outcome}")
    elif report["records"] < findings.examined[Check.PROVENANCE]:
        findings.fail(Check.REPLAY, "it read fewer records than there are verdicts")
