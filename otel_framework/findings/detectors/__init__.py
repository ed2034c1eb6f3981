"""One module for each kind of finding. Each defines `DETECTOR`, and the registry finds it by that."""
