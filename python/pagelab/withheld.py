"""Documents that are run again, and so need back the secrets that saving them masks.

Each masked text leaves a seal: a salted, slow hash, by which the true text is known when the user
gives it again. A private folder of the user's, outside any results, keeps texts by their seals.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from pagelab.errors import PagelabError, file_errors
from pagelab.files import StrPath, read_text_bytes, replacing
from pagelab.masking import note_secrets
from pagelab.secret_values import hidden_in, note_values
from pagelab.stored import Document
from pagelab.text import word_from_json

_Seal = Annotated[str, Field(pattern=r"^[0-9a-f]{16}-[0-9a-f]{32}$")]


class Withholding(Document):
    #: The fields that say what to run. Nothing needs back what is masked in the others.
    RUN_AGAIN: ClassVar[tuple[str, ...]]

    #: The seal of each text that is masked, by its place, such as `subject/command/2`.
    withheld: dict[str, _Seal] = Field(default_factory=dict)

    @property
    def salt(self) -> str:
        """Jobs that share it have one seal for one secret, which is then computed once."""
        raise NotImplementedError

    @classmethod
    def load(cls, path: StrPath) -> Self:
        document = super().load(path)
        note_secrets(document._to_run())  # One from before masking has them in full.
        return document

    def _to_run(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(self.RUN_AGAIN))

    def to_dict(self) -> dict[str, object]:
        note_secrets(self._to_run())
        fields = super().to_dict()
        seals = {place: seal for place, seal, _ in self._secrets(fields)}
        return fields | {"withheld": self.withheld | seals}

    def _secrets(self, fields: dict[str, object]) -> Iterator[tuple[str, str, str]]:
        masked = dict(texts_in(fields))
        salt = hashlib.sha256(os.fsencode(self.salt)).hexdigest()[:16]
        for place, text in texts_in(self._to_run()):
            if text != masked[place]:
                yield place, _seal(salt, text), text

    def keep_secrets(self) -> None:
        note_secrets(self._to_run())
        for _, seal, text in self._secrets(Document.to_dict(self)):
            with suppress(PagelabError):  # Without a home, they are just to be given again.
                if _kept(seal) is None:
                    _keep(seal, text)

    def restored(self, offers: Iterable[object] = ()) -> Self:
        """With the true texts that are kept, or among `offers`. The rest stay in `withheld`."""
        if not self.withheld:
            return self
        # By the last key of their place, since a seal is too slow to try on every text.
        offered = defaultdict(set)
        for place, text in texts_in(list(offers)):
            offered[place.rpartition("/")[2]].add(text)
        missing = dict(self.withheld)

        def true_text(place: str, masked: str) -> str:
            if seal := missing.get(place):
                for text in filter(None, [_kept(seal), *offered[place.rpartition("/")[2]]]):
                    if _seal(seal[:16], text) == seal:
                        del missing[place]
                        # What made it a secret may have been in another environment.
                        note_values(hidden_in(masked, text) or ())
                        return text
            return masked

        fields = _map_texts(self.model_dump(mode="json"), true_text)
        return self.model_validate(fields | {"withheld": missing})


def secrets_directory() -> Path:
    home = os.environ.get("XDG_STATE_HOME") or Path(os.environ.get("HOME", "/"), ".local/state")
    return Path(home).absolute() / "pagelab" / "secrets"


def texts_in(value: object) -> list[tuple[str, str]]:
    """Each with its place."""
    found: list[tuple[str, str]] = []
    _map_texts(value, lambda *it: found.append(it))
    return found


def _map_texts(value: Any, change: Callable[[str, str], object], place: str = "") -> Any:
    if isinstance(text := word_from_json(value), str):
        return change(place.removesuffix("/"), text)
    if isinstance(value, dict):
        return {key: _map_texts(it, change, f"{place}{key}/") for key, it in value.items()}
    if isinstance(value, list):
        return [_map_texts(it, change, f"{place}{at}/") for at, it in enumerate(value)]
    return value


@cache
def _seal(salt: str, text: str) -> str:
    digest = hashlib.scrypt(os.fsencode(text), salt=salt.encode(), n=2**14, r=8, p=1, dklen=16)
    return f"{salt}-{digest.hex()}"


def _kept(seal: str) -> str | None:
    with suppress(PagelabError):
        return os.fsdecode(read_text_bytes(secrets_directory() / seal))
    return None


def _keep(seal: str, text: str) -> None:
    folder = secrets_directory()
    with file_errors("write", folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(folder / seal) as partial:
        partial.touch(mode=0o600)
        partial.write_bytes(os.fsencode(text))
