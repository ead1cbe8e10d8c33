"""One run of a program: launching it, timing it, and proving what backed its memory."""
