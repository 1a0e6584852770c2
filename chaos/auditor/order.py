"""Holds what a `deliver_to` topic got against its raw topic, partition by partition."""

import sqlite3
from itertools import zip_longest

from chaos.auditor.findings import Check, Findings

_SENT = """
    SELECT event, carried FROM raw JOIN verdict USING (place)
    WHERE carried IS NOT NULL AND lane = ? AND topic = 'delivered' ORDER BY turn
"""
_RECEIVED = "SELECT event, carried FROM delivery WHERE lane = ? ORDER BY turn"
_LANES = "SELECT lane FROM raw WHERE carried IS NOT NULL UNION SELECT lane FROM delivery"


def check_order(evidence: sqlite3.Connection, findings: Findings) -> None:
    for (lane,) in evidence.execute(_LANES).fetchall():
        sent, received = (map(tuple, evidence.execute(one, [lane])) for one in (_SENT, _RECEIVED))
        for due, found in zip_longest(sent, received, fillvalue=("nothing",)):
            findings.examined[Check.ORDER] += 1
            if due != found:
                wrong = f"partition {lane} has {found[0]} where {due[0]} should be, unchanged"
                findings.fail(Check.ORDER, wrong)
