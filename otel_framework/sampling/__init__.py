"""Samples the Python stacks of the training threads and the loader workers. docs/hotspots.md describes the method."""
