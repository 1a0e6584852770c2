"""The judge: gives each journal record its outcome, from that record and its partition's state.

entries     `judge`, which picks the rule for each kind of journal record
case        the facts about one event
events      the table of verdicts, and what each verdict stores
paths       whether an event's data is already among its ancestors
revisions   what a corrected policy means for the paths that were built before it
budgets     counters and their limits; `windows` and `accounts` have those that slide
try_notes   a running handler's notes; `tries` charges them, and `permits` answers them
halts       what runtimes are told of a spent lineage; `cancellations` ends one by hand
admission   whether a grant is accepted; `attempts` follows it from there
releases    judging a suppressed event again, and the grants for a range of them
evidence    what a refusal records; `signals` has what an owner is told
state       every key and value of the table; `expiry` deletes them in time
"""

from lockgroove.core.judge.entries import judge

__all__ = ["judge"]
