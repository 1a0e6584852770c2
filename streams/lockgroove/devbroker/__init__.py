"""Brokers for development and tests: Apache Kafka from its jars, on loopback."""
