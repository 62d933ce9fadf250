"""From users' records to the log, and from the log's records to scored events."""
