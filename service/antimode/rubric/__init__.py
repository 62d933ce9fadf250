"""Criteria, and the one scoring function that files and live traffic share."""
