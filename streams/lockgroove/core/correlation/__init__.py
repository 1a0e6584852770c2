"""Matches a record that comes back from an outside service with the event that caused it."""
