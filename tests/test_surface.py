"""Programs written against a release keep working: see `surface.py`."""

import importlib
import inspect
import pkgutil

import pytest

import pagelab
import surface
from manual_pages import shown_names


@pytest.fixture(scope="module")
def present():
    return surface.describe()


@pytest.fixture(scope="module")
def recorded():
    return surface.read(surface.RECORD)


def test_nothing_recorded_has_gone_or_changed_incompatibly(recorded, present):
    assert surface.breaks(recorded, present) == {}


def test_additions_are_recorded(recorded, present):
    promised = surface.promised(present, recorded, shown_names())
    unrecorded = [name for name, entry in promised.items() if recorded.get(name) != entry]
    assert unrecorded == [], "if these are meant to stay for ever, run `python tests/surface.py`"


def test_a_new_stored_field_has_a_default():
    recorded, present = surface.read(surface.REQUIRED), surface.required_fields()
    assert surface.stored_breaks(recorded, present) == {}
    assert recorded == present, "run `python tests/surface.py`"


@pytest.mark.parametrize(
    ("present", "broken"),
    [
        ({"<log 1>": ["time", "colour"]}, ["<log 1>.colour"]),
        ({"<log 1>": []}, []),
        ({"<log 1>": ["time"], "<log 1>.paint": ["colour"]}, []),
        ({"<log 2>": ["colour"]}, []),
    ],
)
def test_only_a_new_record_or_version_may_require_more(present, broken):
    assert list(surface.stored_breaks({"<log 1>": ["time"]}, present)) == broken


def test_a_member_is_promised_if_the_manual_shows_it_and_its_parents():
    kept = ["Fit", "Fit.a", "Fit.a.b", "Fit.b(key)", "Fit.old", "fit(key)", "setting l2.ways"]
    present = {name: {} for name in [*kept, "Fit.hidden", "Fit.hidden.b", "Fit.hide(a)"]}
    assert list(surface.promised(present, {"Fit.old": {}}, {"a", "b"})) == kept


@pytest.mark.parametrize(
    ("accepted", "announced", "objections"),
    [
        ([], ["f()", "pagelab f --n"], 3),
        (["f()", "pagelab f --n"], [], 2),
        (["f()"], ["f()", "pagelab f --n"], 1),
        (["f()", "pagelab f --n"], ["f()", "f --n"], 0),
        (["f()", "pagelab f"], ["f()", "pagelab f"], 2),
    ],
)
def test_a_break_must_be_both_accepted_and_in_the_changelog(accepted, announced, objections):
    broken = {"f()": "is gone", "f(n)": "is gone", "pagelab f --n": "had the default 1"}
    assert len(surface.objections(broken, accepted, announced)) == objections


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
        ("Study.verdict.colour", {"holds": ["str"]}, False),
        ("Paint.detail", {"holds": ["'pages'"]}, True),
        ("Paint.detail", {"holds": ["'bytes'", "'lines'", "'pages'"]}, False),
        ("pagelab study --repeats", None, True),
        ("pagelab study --colour", {"required": True}, True),
    ],
)
def test_a_change_is_judged_by_what_it_would_break(recorded, name, change, is_breaking):
    recorded = recorded | {"Paint.detail": {"holds": ["'lines'", "'pages'"]}}
    changed = recorded | {name: change and recorded.get(name, {}) | change}
    assert bool(surface.breaks(recorded, changed)) == is_breaking
