"""What lies in the store: typed records, their format version and its migrations."""
