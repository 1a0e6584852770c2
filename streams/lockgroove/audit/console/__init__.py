"""A read-only web page over a recording. It has no build step, and loads nothing from outside."""
