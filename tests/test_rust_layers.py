"""The check of the Rust layers fails on each kind of violation."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DEPENDENCIES = "[dependencies]\n"
USE = "\nuse "


@pytest.mark.parametrize(
    ("path", "old", "new", "fault"),
    [
        (
            "crates/sim/trace/Cargo.toml",
            DEPENDENCIES,
            "pagelab-mmu.workspace = true\n",
            "sim/trace uses sim/mmu",
        ),
        (
            "crates/perf/sampling/Cargo.toml",
            DEPENDENCIES,
            "pagelab-counters.workspace = true\n",
            "perf/sampling uses perf/counters",
        ),
        ("crates/sim/mmu/src/os/buddy.rs", USE, "crate::designs::Unit;\nuse ", "os uses designs"),
        ("crates/sim/mmu/src/lru.rs", USE, "crate::{Error, Replay};\nuse ", "lru uses replay"),
        ("crates/sim/mmu/src/tlb/first.rs", USE, "super::super::engine;\nuse ", "tlb uses engine"),
        (
            "crates/sim/mmu/src/lib.rs",
            "\nmod ",
            "extra;\nmod ",
            "does not list the mmu module extra",
        ),
        ("docs/architecture.md", "| `perf/probe", "s", "does not list the crate perf/probe"),
    ],
)
def test_a_violation_is_named(tmp_path, path, old, new, fault):
    shutil.copytree(ROOT / "crates", tmp_path / "crates")
    (tmp_path / "docs").mkdir()
    for name in ("Cargo.toml", "docs/architecture.md"):
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / path).write_text((ROOT / path).read_text().replace(old, old + new, 1))
    command = [sys.executable, "-S", ROOT / "scripts/check_layers.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert fault in done.stderr
