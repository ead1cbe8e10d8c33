"""Reads the results that Mosmodel's scripts leave on disk."""

from pagelab.formats.mosmodel.folders import is_mosmodel
from pagelab.formats.mosmodel.samples import NUMBERS, read_mosmodel

__all__ = ["NUMBERS", "is_mosmodel", "read_mosmodel"]
