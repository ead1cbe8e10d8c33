"""Hands a layout to the preload library; `crates/pool/src/plan.rs` reads it."""

import importlib.util
import re
import secrets
import struct
from collections.abc import Mapping
from pathlib import Path

from pagelab.errors import PagelabError, file_errors
from pagelab.host.hugepages import thp_comes_unasked
from pagelab.layouts.layout import POOLS, Layout
from pagelab.measure.backing import Backing


class Plan:
    """The files of one run, in a scratch directory."""

    def __init__(
        self, scratch: Path, layout: Layout, backings: Mapping[int, Backing] | None
    ) -> None:
        """Without `backings` the plan is for a trace, which takes only the layout's pools."""
        self.layout = layout
        self.windows = (
            []
            if backings is None
            else [(window, backings[window.page_size]) for window in layout.windows]
        )
        words = [int(thp_comes_unasked()), int(backings is None)]
        for pool in POOLS:
            words += [layout.pool_base(pool), layout.pool_base(pool) + layout.pool_size(pool)]
        words.append(len(self.windows))
        for window, backing in self.windows:
            words += [*layout.addresses(window), window.page_size, int(backing == "hugetlb")]

        # A server may switch to another user and must still reach both files. Only the name,
        # which no one else can list, keeps others out.
        self._path = scratch / secrets.token_hex(8)
        self.log = self._path.with_suffix(".log")
        self._library = _preload_library()
        with file_errors("write", scratch):
            self._path.write_bytes(b"PGLPLAN1" + struct.pack(f"<{len(words)}Q", *words))
            self.log.touch()
            for path, mode in ((self._path, 0o644), (self.log, 0o622), (scratch, 0o711)):
                path.chmod(mode)
            if re.search(r"[\s:]", str(self._library)):  # LD_PRELOAD cannot quote these.
                (scratch / "preload.so").symlink_to(self._library)
                self._library = scratch / "preload.so"

    def applied_to(self, environment: Mapping[str, str]) -> dict[str, str]:
        libraries = [str(self._library), environment.get("LD_PRELOAD", "")]
        preload = ":".join(filter(None, libraries))
        return {**environment, "LD_PRELOAD": preload, "PAGELAB_PLAN": str(self._path)}


def _preload_library() -> Path:
    spec = importlib.util.find_spec("pagelab._preload")
    if spec is None or spec.origin is None:
        raise PagelabError("pagelab's preload library is not built; run `make setup`")
    return Path(spec.origin)
