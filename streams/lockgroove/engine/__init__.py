"""The five stages, with no I/O and no clock: records in, records out.

    raw topics -> stamp -> (joins -> join ->) journal -> judge -> verdict topics
                                                               -> (outbox -> deliver ->) deliver_to
                                                               -> signals -> watch -> alarms

The worker feeds them from Kafka and commits their outputs. `simulation` feeds them from lists.
All that must outlast a batch is in a stage's store, so rolling the store back undoes the batch.
"""
