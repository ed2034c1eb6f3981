"""Runs the calls of a call file again, in a separate process so that a crash fails only one call."""
