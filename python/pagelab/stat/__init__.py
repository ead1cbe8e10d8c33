"""`stat`: of a command, of a running process, and of saved counts."""
