"""Measures each test's time and memory, stores them in a memory map, and groups tests to fit a budget."""
