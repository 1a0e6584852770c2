"""The recovery authority's rules: one signed attempt at one refused piece of work.

It spends from a ledger of its own, and never writes a lineage's counters.
"""
