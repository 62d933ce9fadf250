"""Work that one replica at a time does, under a lease."""
