"""Asking a model judge, within a spending cap."""
