"""What all features store: the tables, counts, shards' positions, the watermark and leases."""
