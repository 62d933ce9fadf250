"""The tests on those units."""
