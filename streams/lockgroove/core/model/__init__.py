"""The data that every rule shares: journal records, verdicts, alarms, tokens and names."""
