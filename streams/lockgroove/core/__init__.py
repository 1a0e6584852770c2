"""The rules. Nothing here does I/O, speaks to Kafka or reads a clock.

Times are milliseconds since the epoch, and durations are milliseconds.
"""
