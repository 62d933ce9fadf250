"""For each shard: read, score, relay, commit."""
