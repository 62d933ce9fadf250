"""Numerics that know nothing of events, rubrics or rollouts."""
