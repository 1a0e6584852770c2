"""The checks that are queries over the whole evidence."""

import sqlite3
from typing import Any

from chaos.auditor.findings import Check, Findings
from chaos.auditor.lineages import check_lineages

_IS_NOTE = """coalesce(type, '')
    IN ('lockgroove.call', 'lockgroove.claim', 'lockgroove.expect', 'lockgroove.spend')"""
_GRANTS = """
    SELECT grant_id,
        total(phase = 'admitted') AS admitted,
        total(phase = 'claimed') AS claimed,
        total(phase = 'accepted') AS accepted,
        total(phase NOT IN ('admitted', 'claimed')) AS outcomes,
        (SELECT count(*) FROM call WHERE call.grant_id = notice.grant_id) AS calls
    FROM notice GROUP BY grant_id
"""

# Each query gives a line of text for each thing that is wrong.
_WRONG = (
    (
        Check.VERDICTS,
        f"""SELECT place || ' has ' || count(event) || ' verdicts'
        FROM raw LEFT JOIN verdict USING (place) GROUP BY place
        HAVING count(event) > 1 OR count(event) = 0 AND NOT {_IS_NOTE}""",
    ),
    (
        Check.VERDICTS,
        f"""SELECT event || CASE
            WHEN raw.place IS NULL THEN ' has no raw record'
            WHEN raw.whole != verdict.whole THEN ' is not its raw record, whole and under its key'
            WHEN topic != ruling THEN ' is in the wrong topic'
            WHEN {_IS_NOTE} AND ruling != 'rejected' THEN ' is the verdict of a note'
        END AS wrong FROM verdict LEFT JOIN raw USING (place) WHERE wrong IS NOT NULL""",
    ),
    (
        Check.VERDICTS,
        "SELECT event || ' names several verdicts' FROM verdict GROUP BY event HAVING count(*) > 1",
    ),
    (
        Check.REJECTIONS,
        """SELECT min(place) || ' was sent ' || count(DISTINCT place) || ' times, with '
            || sum(reason IS 'duplicate') || ' called duplicates'
        FROM raw LEFT JOIN verdict USING (place)
        WHERE identity IS NOT NULL AND type IS NOT 'lockgroove.spend' GROUP BY identity
        HAVING sum(reason IS 'duplicate') != count(DISTINCT place) - 1""",
    ),
    (
        Check.COUNTERS,
        """SELECT place || ' is a report, and is in the journal ' || count(position) || ' times'
        FROM raw LEFT JOIN report USING (place) WHERE type = 'lockgroove.spend'
        GROUP BY place HAVING count(position) != 1""",
    ),
    (
        Check.PAGES,
        """SELECT place || ' is a page, and is ' || coalesce(topic, 'nowhere')
        FROM raw LEFT JOIN verdict USING (place)
        WHERE type IN (SELECT type FROM page_type) AND topic IS NOT 'delivered'""",
    ),
    (
        Check.GRANTS,
        f"""SELECT format('%s: %d admissions, %d claims, %d calls, %d outcomes',
            grant_id, admitted, claimed, calls, outcomes)
        FROM ({_GRANTS})
        WHERE admitted != 1 OR outcomes != 1
            OR claimed > 1 OR calls > claimed OR calls < accepted""",
    ),
    (
        Check.GRANTS,
        """SELECT grant_id || ' was called, and is not on the recovery topic'
        FROM call WHERE grant_id NOT IN (SELECT grant_id FROM notice)""",
    ),
    (
        Check.GRANTS,
        """SELECT event || ' answers an attempt, and is ' || topic || ' against the outcome'
        FROM raw JOIN verdict USING (place) WHERE raw.token IN (SELECT token FROM notice)
        AND (topic = 'delivered')
            != (event IN (SELECT output FROM notice WHERE phase = 'accepted'))""",
    ),
)
_EXAMINED = {
    Check.VERDICTS: "SELECT count(*) FROM raw",
    Check.PAGES: "SELECT count(*) FROM raw WHERE type IN (SELECT type FROM page_type)",
    Check.GRANTS: "SELECT count(DISTINCT grant_id) FROM call",
}


def audit(evidence: sqlite3.Connection, topology: dict[str, Any]) -> Findings:
    """Every check but the replay."""
    findings = Findings()
    pages = [type for type, rules in topology["types"].items() if rules.get("must_deliver")]
    evidence.executescript("DROP TABLE IF EXISTS page_type; CREATE TEMP TABLE page_type (type)")
    evidence.executemany("INSERT INTO page_type VALUES (?)", zip(pages))
    for check, query in _EXAMINED.items():
        (findings.examined[check],) = evidence.execute(query).fetchone()
    for check, query in _WRONG:
        for (wrong,) in evidence.execute(query):
            findings.fail(check, wrong)
    check_lineages(evidence, topology, pages, findings)
    return findings
