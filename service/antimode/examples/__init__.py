"""Samples of live traffic: one without text for discovery, and kept examples with text."""
