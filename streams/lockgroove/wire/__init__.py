"""Bytes to events and back: CloudEvents, plain JSON and Avro. Nothing here speaks to Kafka."""
