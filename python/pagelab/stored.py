"""JSON documents that users keep, each of which names its format and version."""

import json
import math
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ValidationError

from pagelab.errors import PagelabError
from pagelab.files import StrPath, read_text_bytes, write_result
from pagelab.masking import mask_json


class Document(BaseModel):
    """`docs/formats.md` has the rules for changing one."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int] = 1

    def to_dict(self) -> dict[str, object]:
        """As it is saved, and so with its secrets masked."""
        fields: dict[str, object] = mask_json(self.model_dump(mode="json"))
        return {"format": self.FORMAT, "version": self.VERSION} | fields

    def save(self, path: StrPath) -> None:
        write_result(path, json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n")

    @classmethod
    def load(cls, path: StrPath) -> Self:
        data = read_text_bytes(Path(path))
        try:
            fields = json.loads(data, parse_int=_whole, parse_float=_finite, parse_constant=_finite)
        except (ValueError, RecursionError) as error:
            raise PagelabError(f"{path} is not a {cls.FORMAT} file: {error}") from error
        if not isinstance(fields, dict) or fields.pop("format", None) != cls.FORMAT:
            raise PagelabError(f"{path} is not a {cls.FORMAT} file")
        require_known_version(path, fields.pop("version", None), cls.VERSION)
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise PagelabError(f"{path} is damaged: {first_problem(error)}") from error


def require_known_version(path: StrPath, version: object, newest: int) -> None:
    """Comes before any other check, to which a newer file would look damaged."""
    if type(version) is not int or version < 1:
        raise PagelabError(f"{path}: the version must be a whole number, such as {newest}")
    if version > newest:
        raise PagelabError(
            f"{path} has format version {version}, and this pagelab reads version {newest}; "
            "upgrade pagelab"
        )


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def _whole(text: str) -> int:
    _finite(text)  # Any of them may be divided.
    return int(text)


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(str(part) for part in problem["loc"])
    message = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message
