"""What each check looked at, and what it found wrong."""

from collections import Counter, defaultdict
from enum import StrEnum

_EXAMPLES = 5


class Check(StrEnum):
    VERDICTS = "one verdict for each raw record"
    PROVENANCE = "cause, root and depth are right"
    REJECTIONS = "only bad records and resends are rejected"
    SPIRALS = "no spiral suppressed"
    LOOPS = "every planted loop cut"
    PAGES = "every page delivered"
    COUNTERS = "counters exact"
    GRANTS = "no grant dispatched twice"
    CAUSES = "of several causes, the deepest is the parent"
    SWITCHES = "kill switches park, and release once"
    WINDOWS = "sliding windows exact"
    EXPIRY = "paths and tokens expire on time"
    ORDER = "each raw partition delivered in order"
    LINEAGE_CAPS = "no lineage spent past its cap"
    ACCOUNT_CAPS = "no account spent past its cap"
    REPLAY = "a clean replay"


class Findings:
    def __init__(self) -> None:
        self.examined: Counter[Check] = Counter()
        self.faults: Counter[Check] = Counter()
        self.examples: dict[Check, list[str]] = defaultdict(list)

    def fail(self, check: Check, what: str) -> None:
        self.faults[check] += 1
        if self.faults[check] <= _EXAMPLES:
            self.examples[check].append(what)

    @property
    def failed(self) -> set[Check]:
        """A check that had nothing to look at has proved nothing, and fails too."""
        return {check for check in Check if self.faults[check] or not self.examined[check]}

    def __str__(self) -> str:
        lines = []
        for check in Check:
            word = "FAILED" if check in self.failed else "ok"
            counts = f"{self.examined[check]:>10,} examined {self.faults[check]:>7,} wrong"
            lines += [f"{word:6} {check:45} {counts}"]
            lines += (f"         {example}" for example in self.examples[check])
        return "\n".join(lines)
