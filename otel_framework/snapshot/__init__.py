"""What a process knows of itself, as typed and frozen values. Every detector and view reads these.

`process.json` holds them under the names of their fields, so a field keeps its name, and a new one has a default.
"""
