"""The log and the inbox on Kafka."""
