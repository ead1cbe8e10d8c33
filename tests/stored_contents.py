"""What a folder of fixtures means to this pagelab. `scripts/make-fixtures` records it.

JSON files need no such record, since each is compared with its own text.
"""

import hashlib
import json
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

import pagelab
from pagelab.sim.recording import read_trace_info

STORED = Path(__file__).with_name("stored")
RECORD = "contents.json"
#: Where the fixtures were written.
_HOME = "/tmp/lab/out"
#: With one entry, each change of page is a miss; with small caches, each line counts.
_ONE_ENTRY = [{"entries": 1, "ways": 1, "sizes": ["4K", "2M", "1G"]}]
_WITNESS = pagelab.Cpu(
    name="witness",
    l1_tlb=_ONE_ENTRY,
    l1_itlb=_ONE_ENTRY,
    l2_tlb=[{"entries": 16, "ways": 4, "sizes": ["4K", "2M", "1G"]}],
    walk_caches=[],
    caches=[{"size": "4K", "ways": 1, "latency": 1}],
    memory_latency=100,
)


def working_copy(release, folder):
    """One that can be written, and beside which the studied program is missing."""
    home = shutil.copytree(release, folder.resolve() / "out")
    for file in [*home.rglob("*.job.json"), *home.glob("campaign/**/summary.json")]:
        file.write_text(file.read_text().replace(_HOME, str(home)))
    return home


def _trace(path):
    columns, revoked = {}, hashlib.sha256()

    class Witness(pagelab.Design):
        def serve(self, misses):
            for name in ("address", "is_store", "process", "core"):
                columns.setdefault(name, hashlib.sha256()).update(getattr(misses, name).tobytes())
            return misses.l2_hit

        def invalidate(self, process, start, end):
            revoked.update(f"{process} {start} {end}\n".encode())

    simulation = pagelab.simulate(path, cpu=_WITNESS, designs=["4k", Witness])
    return {
        "info": read_trace_info(path).model_dump(mode="json"),
        "instructions": simulation.instructions,
        "counts": simulation.results[0].model_dump(mode="json"),
        "misses": {name: digest.hexdigest() for name, digest in columns.items()},
        "revoked": revoked.hexdigest(),
    }


def _model(path):
    fit, table = pagelab.load_fit(path), path.with_name("runs.csv")
    rows = table if table.exists() else path.with_name("samples.csv")
    rows = {"samples": rows, "between": fit.frame().iloc[:2] * 0.9}
    return {
        f"{name} on {kind}": json.loads(
            pagelab.predict(fit, each, name=name).to_json(orient="values", double_precision=15)
        )
        for name in fit.models
        for kind, each in rows.items()
        if kind == "between" or name == fit.default
    }


def _layout(path):
    layout = pagelab.read_layout(path)
    return {"windows": list(map(asdict, layout.windows)), "pool_sizes": dict(layout.pool_sizes)}


_READERS = {
    "*.trace": _trace,
    "model.json": _model,
    "layout.csv": _layout,
    "layouts/*.csv": _layout,
    "advice/*.csv": _layout,
    "cpu.toml": lambda path: pagelab.load_cpu(path).model_dump(mode="json"),
}


def meaning(path):
    """None for a file that has no record."""
    return next((read(path) for pattern, read in _READERS.items() if path.match(pattern)), None)


def digests(folder):
    files = sorted(it for it in folder.rglob("*") if it.is_file() and it.name != RECORD)
    return {
        str(it.relative_to(folder)): hashlib.sha256(it.read_bytes()).hexdigest()[:16]
        for it in files
    }


def _record(folder):
    lines = (
        f"{json.dumps(name)}: {json.dumps({'digest': digest, 'meaning': meaning(folder / name)})}"
        for name, digest in digests(folder).items()
    )
    (folder / RECORD).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    _record(Path(sys.argv[1]))
