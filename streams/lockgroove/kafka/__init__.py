"""What the worker, the runtime and the commands share of Kafka: clients, topics and controls."""
