"""The worker loop, the guard loop and replay: the domain rules joined to a log and a store."""
