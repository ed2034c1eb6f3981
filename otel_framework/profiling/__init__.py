"""Captures of a live job, the channel that asks for them, and the readers of every profiler's files."""
