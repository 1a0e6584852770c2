"""What the worker is measured against. Each peer is a process that is given a `job.Job`."""
