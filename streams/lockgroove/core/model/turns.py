"""When a conversation is looked at for a `rehash` alarm."""

STALE_TURNS = 10
"""How many turns in a row must say nothing new."""
CHECK_EVERY = 4

UNCHECKED = "unchecked"
"""The reason of a signal that only asks the watch to read a conversation."""
NOTHING_NEW = "nothing-new"
"""The reason of the alarm."""
NO_PROSE = "missing-prose"
"""The reason of an alarm for a path on which `prose` has found no text."""
