"""The time and memory of each test: measuring them, the map that holds them, and packing tests by it."""
