"""Chosen API calls: which they are, their wrappers and totals, and the call file."""
