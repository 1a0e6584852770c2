"""How the real worker grows: with lineages, with time, beside a runaway, and in number."""
