"""`trace` and `sim`: translation designs compared on one program, with predicted runtimes."""
