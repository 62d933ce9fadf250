"""A documentation assistant that exists only as generated traffic."""
