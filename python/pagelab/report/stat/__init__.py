"""The result of `stat`, as tables and as HTML."""
