"""Why did this fire? Reads what was recorded, from Kafka or from an export, and writes nothing."""
