"""What people read: the lines at exit, and the tables in a terminal."""
