"""The worker: a Faust app whose Kafka I/O, transactions and restores run on confluent-kafka."""
