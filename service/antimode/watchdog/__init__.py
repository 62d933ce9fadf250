"""The service's watch on itself."""
