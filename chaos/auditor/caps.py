"""Holds what the handlers really spent, by their own notes, against the caps."""

import sqlite3
from collections import deque
from itertools import groupby

from chaos.auditor.controls import Policy, milliseconds
from chaos.auditor.findings import Check, Findings

_LINEAGES = """
    SELECT spending.root, verdict.wiring, sum(tokens)
    FROM spending JOIN verdict ON verdict.event = spending.root GROUP BY spending.root
"""
_ACCOUNTS = "SELECT account, time, tokens FROM spending ORDER BY account, time"


def check_caps(evidence: sqlite3.Connection, policy: Policy, findings: Findings) -> None:
    for root, source, spent in evidence.execute(_LINEAGES):
        findings.examined[Check.LINEAGE_CAPS] += 1
        if spent > (cap := int(policy["wirings"][source]["budget"]["tokens"])):
            findings.fail(Check.LINEAGE_CAPS, f"{root} spent {spent} of {cap} tokens")
    if not (budget := policy.get("account_budget")):
        return
    cap, per = int(budget["tokens"]), milliseconds(budget["per"])
    for account, calls in groupby(evidence.execute(_ACCOUNTS), lambda call: call["account"]):
        window: deque[sqlite3.Row] = deque()
        for call in calls:
            window.append(call)
            while call["time"] - window[0]["time"] >= per:
                window.popleft()
            findings.examined[Check.ACCOUNT_CAPS] += 1
            if (spent := sum(one["tokens"] for one in window)) > cap:
                wrong = (
                    f"{account} spent {spent} of {cap} tokens in the window up to {call['time']}"
                )
                findings.fail(Check.ACCOUNT_CAPS, wrong)
