"""The distribution: entry points, run identity, and start, fork and shutdown."""
