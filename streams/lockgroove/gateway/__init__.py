"""HTTP in, for webhooks and CloudEvents, to a wiring's raw topic."""
