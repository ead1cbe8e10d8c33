"""Finds the lines of the test programs that their comments mark."""

import re
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs")


def line_marked(source, word):
    """The number of the line of code whose closing comment holds this word."""
    lines = (PROGRAMS / source).read_text().splitlines()
    marked = rf".*[;)] /[*/][\w ]* {word}\b[\w ]*(\*/)?"
    (number,) = (at for at, text in enumerate(lines, 1) if re.fullmatch(marked, text))
    return number
