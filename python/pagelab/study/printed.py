"""Keeps secrets out of the files that hold what a study's programs printed."""

import mmap
import os
import re
from contextlib import suppress
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.files import replacing
from pagelab.secret_names import MASK
from pagelab.secret_values import known_secrets


def prepare_for_printing(folder: Path) -> None:
    """It is private if there are secrets, since a killed study masks nothing."""
    folder.mkdir(mode=0o700 if known_secrets() else 0o777, parents=True, exist_ok=True)


def mask_printed(folder: Path) -> None:
    if not (secrets := list(map(os.fsencode, known_secrets()))):
        return
    for path in folder.glob("*.std*"):
        # An empty file cannot be mapped, and a full disk must not hide the study's own error.
        with (
            suppress(OSError, ValueError, PagelabError),
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as printed,
        ):
            if any(printed.find(it) >= 0 for it in secrets):
                masked = re.sub(b"|".join(map(re.escape, secrets)), MASK.encode(), printed)
                with replacing(path) as partial:
                    partial.write_bytes(masked)
