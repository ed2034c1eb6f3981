"""Runs the calls of a call file again, in a process that may crash."""
