"""The log, the inbox and the store in SQLite files, for a single machine."""
