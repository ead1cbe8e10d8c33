"""Programs written against a release keep working: see `surface.py`."""

import importlib
import inspect
import json
import pkgutil

import pytest

import pagelab
import surface


@pytest.fixture(scope="module")
def present():
    return surface.describe()


@pytest.fixture(scope="module")
def recorded():
    return json.loads(surface.RECORD.read_text())


def test_nothing_recorded_has_gone_or_changed_incompatibly(recorded, present):
    assert surface.breaks(recorded, present) == []


def test_additions_are_recorded(recorded, present):
    unrecorded = [name for name, entry in present.items() if recorded.get(name) != entry]
    assert unrecorded == [], "if these are meant to stay for ever, run `python tests/surface.py`"


def test_no_submodule_can_hide_a_public_name():
    shared = {it.name for it in pkgutil.iter_modules(pagelab.__path__)} & set(pagelab.__all__)
    assert "study" in shared
    for name in shared:
        importlib.import_module(f"pagelab.{name}")
        assert inspect.isfunction(getattr(pagelab, name))


def test_options_are_keywords(present):
    """A function takes by position what it needs, or else the one thing that it works on."""
    optional = [
        name for name, it in present.items() if it.get("position") and not it.get("required")
    ]
    assert optional == ["Window(page_size)"]  # As in mmap:1G-2G:1G.


@pytest.mark.parametrize(
    ("name", "change", "is_breaking"),
    [
        ("study(seed)", None, True),
        ("study(seed)", {"default": "1"}, True),
        ("study(seed)", {"required": True}, True),
        ("study(seed)", {"takes": ["str"]}, True),
        ("study(seed)", {"takes": ["int", "str"]}, False),
        ("study(directory)", {"position": 0}, True),
        ("study(directory)", {"required": False, "default": "None"}, False),
        ("study(colour)", {"required": True}, True),
        ("study(colour)", {"default": "None"}, False),
        ("paint(colour)", {"required": True}, False),
        ("Study.clock_hz", {"holds": ["None", "float"]}, True),
        ("Study.verdict.colour", {"required": True}, True),
        ("Study.verdict.colour", {"holds": ["str"]}, False),
        ("<journal>.colour", {"required": True}, True),
        ("TraceInfo.detail", {"holds": ["'pages'"]}, True),
        ("TraceInfo.detail", {"holds": ["'bytes'", "'lines'", "'pages'"]}, False),
        ("pagelab study --repeats", None, True),
        ("pagelab study --colour", {"required": True}, True),
    ],
)
def test_a_change_is_judged_by_what_it_would_break(recorded, name, change, is_breaking):
    changed = recorded | {name: change and recorded.get(name, {}) | change}
    assert bool(surface.breaks(recorded, changed)) == is_breaking
