"""The checks that are queries over the whole evidence."""

import sqlite3
from collections import Counter

from chaos.auditor.caps import check_caps
from chaos.auditor.controls import Controls
from chaos.auditor.findings import Check, Findings
from chaos.auditor.lineages import check_lineages
from chaos.auditor.order import check_order

_IS_NOTE = "coalesce(type, '') LIKE 'lockgroove.%'"
_STANDS_FOR_A_CALL = "type IN ('lockgroove.skip', 'lockgroove.failure')"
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
        f"""SELECT raw.place || ' has ' || count(event) || ' verdicts'
        FROM raw LEFT JOIN verdict ON verdict.place = raw.place AND released_from IS NULL
        GROUP BY raw.place HAVING count(event) > 1
            OR count(event) = 0 AND ({_STANDS_FOR_A_CALL} OR NOT {_IS_NOTE})""",
    ),
    (
        Check.VERDICTS,
        f"""SELECT event || CASE
            WHEN raw.place IS NULL THEN ' has no raw record'
            WHEN raw.whole != verdict.whole THEN ' is not its raw record, whole and under its key'
            WHEN topic != ruling THEN ' is in the wrong topic'
            WHEN {_IS_NOTE} AND ruling != 'rejected'
                AND NOT ({_STANDS_FOR_A_CALL} AND ruling = 'budget-exhausted')
                THEN ' is the verdict of a note'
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
        WHERE identity IS NOT NULL
            AND coalesce(type, '') NOT IN ('lockgroove.spend', 'lockgroove.reserve')
        GROUP BY identity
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
    (
        Check.CAUSES,
        """SELECT event || ' has the cause ' || coalesce(cause, 'none') || ' and the links '
            || coalesce(links, 'none')
        FROM raw JOIN verdict USING (place) WHERE other_token IS NOT NULL AND (
            cause IS NOT (SELECT event FROM verdict WHERE token = raw.token)
            OR links IS NOT (SELECT event FROM verdict WHERE token = other_token))""",
    ),
    (
        Check.SWITCHES,
        """SELECT parked.event || ' was parked, and released ' || count(again.event) || ' times'
        FROM verdict AS parked LEFT JOIN verdict AS again ON again.released_from = parked.event
        WHERE parked.reason = 'kill-switch' GROUP BY parked.event HAVING count(again.event) != 1""",
    ),
    (
        Check.SWITCHES,
        """SELECT event || ' was released, and its record was not parked' FROM verdict AS again
        WHERE released_from IS NOT NULL AND NOT EXISTS (SELECT * FROM verdict
            WHERE event = again.released_from AND place = again.place
                AND reason = 'kill-switch')""",
    ),
)
_EXAMINED = {
    Check.VERDICTS: "SELECT count(*) FROM raw",
    Check.PAGES: "SELECT count(*) FROM raw WHERE type IN (SELECT type FROM page_type)",
    Check.GRANTS: "SELECT count(DISTINCT grant_id) FROM call",
    Check.CAUSES: "SELECT count(*) FROM raw WHERE other_token IS NOT NULL",
    Check.SWITCHES: "SELECT count(*) FROM verdict WHERE reason = 'kill-switch'",
}
_LOOPS = "SELECT wiring, home, position FROM verdict WHERE reason = 'loop' AND wiring = ?"
_TRIPS = "SELECT DISTINCT about, number FROM control WHERE about LIKE 'switch %' AND value"


def audit(evidence: sqlite3.Connection) -> Findings:
    """Every check but the replay."""
    evidence.row_factory = sqlite3.Row
    findings, controls = Findings(), Controls(evidence)
    evidence.executescript("DROP TABLE IF EXISTS page_type; CREATE TEMP TABLE page_type (type)")
    evidence.executemany("INSERT INTO page_type VALUES (?)", zip(controls.latest["pages"]))
    for check, query in _EXAMINED.items():
        (findings.examined[check],) = evidence.execute(query).fetchone()
    for check, query in _WRONG:
        for (wrong,) in evidence.execute(query):
            findings.fail(check, wrong)
    check_lineages(evidence, controls, findings)
    _check_trips(evidence, controls, findings)
    check_order(evidence, findings)
    check_caps(evidence, controls.latest, findings)
    return findings


def _check_trips(evidence: sqlite3.Connection, controls: Controls, findings: Findings) -> None:
    """Each needs enough loops since the change of the switch before it."""
    loops: dict[str, Counter[int]] = {}
    for about, number in evidence.execute(_TRIPS).fetchall():
        wiring = about.removeprefix("switch ")
        if wiring not in loops:
            loops[wiring] = Counter(
                controls.switch(one)[0] for one in evidence.execute(_LOOPS, [wiring])
            )
        if (count := loops[wiring][number - 1]) < controls.latest["kill_switch"]["loops"]:
            findings.fail(Check.SWITCHES, f"{wiring} tripped after {count} loops")
