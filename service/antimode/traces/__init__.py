"""OTLP spans in the service: from the inbox to events on the log."""
