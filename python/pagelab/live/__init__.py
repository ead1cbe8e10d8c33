"""`try` and `apply`: huge pages for a process that is already running."""
