"""Checks the Rust code against the table of crates in docs/architecture.md.

A crate goes by its path under crates/, and may depend only on those in later rows. A module of
`sim/mmu` may use only those that its row names after it.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

TABLE = "docs/architecture.md"
#: What each crate or module uses.
Uses = dict[str, set[str]]


def read_table(root: Path) -> list[tuple[list[str], list[str]]]:
    """For each row, the names in its two cells."""
    table = (root / TABLE).read_text().partition("| `crates/` |")[2].partition("\n\n")[0]
    rows = [line.split("|") for line in table.splitlines()[2:]]
    return [(re.findall(r"`(.+?)`", row[1]), re.findall(r"`(.+?)`", row[2])) for row in rows]


def uses_of_crates(root: Path) -> Uses:
    command = ["cargo", "metadata", "--no-deps", "--offline", "--format-version", "1"]
    packages = json.loads(subprocess.check_output(command, cwd=root))["packages"]

    def name(folder: Path) -> str:
        return str(folder.relative_to(root / "crates"))

    return {
        name(Path(package["manifest_path"]).parent): {
            name(Path(it["path"])) for it in package["dependencies"] if "path" in it
        }
        for package in packages
    }


def uses_of_modules(source: Path) -> Uses:
    """Of the top-level modules, also by way of what `lib.rs` exports."""
    lib = (source / "lib.rs").read_text()
    uses: Uses = {name: set() for name in re.findall(r"\bmod (\w+);", lib)}
    homes = {name: name for name in uses}
    for module, names in re.findall(r"\buse (\w+)::([^;]+);", lib):
        homes |= dict.fromkeys(re.findall(r"\w+", names), module)
    for path in source.rglob("*.rs"):
        parts = path.relative_to(source).with_suffix("").parts
        if (module := parts[0]) in uses:
            to_root = "super::" * (len(parts) - (parts[-1] == "mod"))
            # In a module of tests, `super` is the file itself.
            code = re.sub(r"//.*", "", path.read_text()).partition("mod tests {")[0]
            for names in re.findall(rf"(?<![\w:])(?:crate::|{to_root})(\{{[^;]+|\w+)", code):
                firsts = re.findall(r"(?<![\w:])\w+", re.sub(r"::\{[^{}]*\}", "", names))
                uses[module] |= {homes[name] for name in firsts if name in homes} - {module}
    return uses


def faults(kind: str, layers: list[list[str]], uses: Uses) -> Iterator[str]:
    depths = {name: depth for depth, layer in enumerate(layers) for name in layer}
    for name in sorted(depths.keys() - uses.keys()):
        yield f"{TABLE} lists the {kind} {name}, which does not exist"
    for name, others in sorted(uses.items()):
        if name not in depths:
            yield f"{TABLE} does not list the {kind} {name}"
            continue
        for other in sorted(others & depths.keys()):
            if depths[other] <= depths[name]:
                yield f"the {kind} {name} uses {other}, which is not below it in {TABLE}"


def main(root: Path) -> int:
    rows = read_table(root)
    modules = [[name] for crates, names in rows if crates == ["sim/mmu"] for name in names]
    found = [
        *faults("crate", [crates for crates, _ in rows], uses_of_crates(root)),
        *faults("mmu module", modules, uses_of_modules(root / "crates/sim/mmu/src")),
    ]
    for fault in found:
        print(fault, file=sys.stderr)
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main(Path.cwd()))
