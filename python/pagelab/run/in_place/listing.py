"""The mappings of a running process and its descendants, found without disturbing them."""

from contextlib import closing, suppress

from pagelab.errors import PagelabError
from pagelab.run.in_place.held import holding
from pagelab.run.in_place.pagemap import can_scan
from pagelab.run.in_place.survey import LiveMapping, Memory, Rules, describe_mapping


def list_mappings(pid: int) -> list[LiveMapping]:
    """Empty if the process has ended, or hides its memory."""
    with suppress(PagelabError, OSError), holding(pid) as tree:
        if not can_scan():
            found = ((it.pid, mapping) for it in tree.members() for mapping in it.mappings())
            listed = [describe_mapping(*it) for it in found if it[1].resident]
            return [it.model_copy(update={"reachable": None}) for it in listed]
        with closing(Memory(tree, Rules(is_lasting=True, may_read=False))) as memory:
            memory.survey()
            return memory.listed()
    return []
