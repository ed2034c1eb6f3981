"""The run folder: its layout, and writing, reading and sending it."""
