"""Loops and budgets inside one run of an agent: steps, `Guard`, and adapters for frameworks."""
