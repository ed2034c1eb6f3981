"""One reader for each profile format. Each adds what it finds to a Timeline, and needs no framework."""
