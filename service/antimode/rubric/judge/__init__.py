"""A criterion that a model scores."""
