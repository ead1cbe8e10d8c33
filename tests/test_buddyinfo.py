"""Saved copies of /proc/buddyinfo, as they arrive from other machines."""

import textwrap

import pytest

from pagelab import PagelabError
from pagelab.sim.memory import read_buddyinfo

SAVED = "".join(
    f"Node {node}, zone {zone:>8} " + "".join(f"{first + order:6} " for order in range(11)) + "\n"
    for node, zone, first in [(0, "Normal", 100), (0, "DMA", 1), (1, "Normal", 2000)]
)
BLOCKS = list(range(2100, 2122, 2))


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "buddyinfo").write_text(text, encoding=encoding)
    return read_buddyinfo(tmp_path / "buddyinfo")


def test_prompts_prefixes_and_encodings_change_nothing(tmp_path):
    pasted = f"$ cat /proc/buddyinfo\n{textwrap.indent(SAVED, 'db1: ')}$ date +%s\n1700000000\n"
    assert read(tmp_path, pasted.replace("\n", "\r\n"), "utf-16") == BLOCKS
    assert read(tmp_path, SAVED.replace(",", "\t").replace(" ", "\u00a0")) == BLOCKS


@pytest.mark.parametrize("width", [60, 72, 80, 90])
@pytest.mark.parametrize("kept", [1, 2])
def test_wrapped_or_cut_lines_do_not_pass_for_fragmentation(tmp_path, width, kept):
    pieces = [it for line in SAVED.splitlines() for it in (line[:width], line[width:])[:kept]]
    with pytest.raises(PagelabError, match=r"line 1: .*wrapped or cut"):
        read(tmp_path, "\n".join(pieces))


@pytest.mark.parametrize("lost", [1, 6, 21])
def test_a_zone_that_lost_its_start_is_not_left_out(tmp_path, lost):
    with pytest.raises(PagelabError, match="line 1: counts without a node"):
        read(tmp_path, SAVED[lost:])
