"""Turns what an agent recorded, as chat messages or as spans, into the lines of a trace."""
