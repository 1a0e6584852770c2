"""Keeps the records of one raw partition in order, though different workers judge them.

Such records are a *stream*. The stamp numbers them (`numbering`). While all of them go to one
journal partition, that partition keeps their order and the judge stage delivers them itself. After
that, the judge stage sends each to the outbox, where the `resequencer` releases them by number.
"""
