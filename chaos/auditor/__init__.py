"""Checks what a deployment wrote, by naive rules of its own. It imports nothing from lockgroove."""

from chaos.auditor.checks import audit
from chaos.auditor.evidence import gather
from chaos.auditor.findings import Check, Findings
from chaos.auditor.replay import check_replay, run_replay

__all__ = ["Check", "Findings", "audit", "check_replay", "gather", "run_replay"]
