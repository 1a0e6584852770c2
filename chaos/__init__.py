"""Runs a deployment under faults, and audits what it wrote. See docs/reliability.md."""
