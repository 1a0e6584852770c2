"""Posts alarms to their owners' webhooks. It is its own process, so it cannot slow the judge."""
