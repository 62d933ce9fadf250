"""Recognising a kind of request by its text."""
