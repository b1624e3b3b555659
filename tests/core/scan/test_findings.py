"""What a scan says of each kind of finding, and the range that it infers."""

import pytest

from jaxwatch_core.reports.scan_report import annotations, headline
from jaxwatch_core.scan.replacements import replacement_in
from support.scan_world import ScanWorld

WARNS = """
import warnings
def __getattr__(name):
    if name != {name!r}:
        raise AttributeError(name)
    warnings.warn("lib.{name} is deprecated: use lib.base instead.", DeprecationWarning, stacklevel=2)
    return 1
"""
BASE = "base = _hidden = 1\n"
RELEASES = {
    "1.0": BASE + "old = fading = 1",
    "1.1": BASE + "old = fading = 1",
    "1.2": BASE + "old = fading = young = 1",
    "1.3": BASE + "fading = young = 1" + WARNS.format(name="old"),
    "1.4": BASE + "fading = young = 1",
    "1.5": BASE + "young = newest = 1" + WARNS.format(name="fading"),
    "1.6": BASE + "young = newest = 1" + WARNS.format(name="fading"),
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return ScanWorld(tmp_path_factory.mktemp("releases"), RELEASES)


def summary(scan):
    return [(found.kind, found.name, found.line, found.since, found.replacement) for found in scan.findings]


def test_each_kind_has_its_line_its_first_release_and_its_replacement(world):
    scan = world.scan("import lib\nlib.old\nlib.young\nlib.fading\nlib._hidden\nlib.base", requires=("lib>=1.1",))
    assert summary(scan) == [
        ("removed", "lib.old", 2, "1.4", "lib.base"),
        ("too_new", "lib.young", 3, "1.2", None),
        ("deprecated", "lib.fading", 4, "1.5", "lib.base"),
        ("private", "lib._hidden", 5, None, None),
    ]
    assert scan.requirements == {"lib": ">=1.2,<1.4"}
    error = "::error title=jaxwatch%3A removed lib.old,file=sub/app.py,line=2::lib.old was removed in lib 1.4. Use lib.base."
    assert next(annotations(scan, "sub")) == error


def test_a_name_that_is_yet_to_come_is_too_new_and_not_removed(world):
    scan = world.scan("import lib\nlib.newest", against={"lib": "1.2"})
    assert summary(scan) == [("too_new", "lib.newest", 2, "1.5", None)]
    assert scan.requirements == {"lib": ">=1.5"}


def test_the_range_looks_past_the_release_that_is_scanned(world):
    scan = world.scan("import lib\nlib.old", against={"lib": "1.1"})
    assert (scan.findings, scan.requirements) == ((), {"lib": ">=1.0,<1.4"})


def test_a_fallback_widens_the_range(world):
    scan = world.scan("import lib\nlib.newest if hasattr(lib, 'newest') else lib.fading", requires=("lib>=1.0",))
    assert (scan.findings, scan.requirements) == ((), {"lib": ">=1.0"})


@pytest.mark.parametrize("names", ["lib.old, lib.newest", "lib.never"])
def test_no_range_is_given_if_no_release_has_all_the_names(world, names):
    scan = world.scan(f"import lib\n{names}")
    assert scan.has_removed_names
    assert scan.requirements == {}


def test_a_long_history_is_bisected(tmp_path):
    world = ScanWorld(tmp_path, {f"1.{minor}": "old = 1" if minor < 37 else "" for minor in range(60)})
    assert summary(world.scan("import lib\nlib.old")) == [("removed", "lib.old", 2, "1.37", None)]
    assert len(world.asked) <= 15


def test_a_release_that_does_not_import_is_named_and_never_taken_for_a_removal(tmp_path):
    world = ScanWorld(tmp_path, {"1.0": "old = 1", "1.1": None, "1.2": "", "1.3": None})
    scan = world.scan("import lib\nlib.old", against={"lib": "1.2"})
    assert scan.findings[0].message == "lib.old was removed by lib 1.2."
    assert scan.requirements == {"lib": ">=1.0,<1.1"}
    assert "lib 1.1, 1.3" in scan.notes[0]

    scan = world.scan("import lib\nlib.old")
    assert (scan.findings, [skipped.name for skipped in scan.skipped]) == ((), ["lib 1.3"])
    assert headline(scan).startswith("The scan is incomplete. No name was checked")


def test_latest_is_the_newest_release_or_says_that_it_is_not(tmp_path):
    world = ScanWorld(tmp_path, {"1.0": "old = 1", "2.0": ""}, needs_python={"2.0": ">=3.13"})
    (release,) = world.scan("import lib\nlib.old").against
    assert (release.version, release.python) == ("2.0", "3.13")

    scan = world.scan("import lib\nlib.old", is_python_fixed=True)
    assert scan.against[0].version == "1.0"
    assert scan.notes == ("lib 1.0 is not the latest release: 2.0 needs Python >=3.13.",)


TRICKY = {
    "__init__.py": """
        import functools, typing
        if typing.TYPE_CHECKING:
            only_for_checkers = 1
        class Settings: pass
        settings = Settings()
        def renamed(**names):
            def decorate(function):
                @functools.wraps(function)
                def wrapper(**given): return function(**{names.get(name, name): given[name] for name in given})
                return wrapper
            return decorate
        @renamed(before="after")
        def tolerant(after): pass
        class DeprecatedArg: pass
        def clip(low=None, a_min=DeprecatedArg()):
            warn("Passing 'a_min' is deprecated. Use 'low' instead.")
        def strict(was_keyword, /): pass
    """,
    "sparse.py": "import not_installed",
    "config.py": "raise ImportError('lib.config was removed. Use lib.settings instead.')",
}
BEFORE_TRICKY = {
    "__init__.py": "only_for_checkers = 1\nclass settings: dropped = 1\ndef tolerant(before): pass\ndef strict(was_keyword): pass",
    "sparse.py": "",
    "config.py": "",
}


def test_a_release_is_judged_by_what_it_does_when_it_is_imported(tmp_path):
    source = """import lib.sparse, lib.config
lib.only_for_checkers
lib.settings.dropped, lib.settings.set_at_run_time
lib.tolerant(before=1), lib.clip(a_min=0), lib.strict(was_keyword=1)
"""
    scan = ScanWorld(tmp_path, {"1.0": BEFORE_TRICKY, "2.0": TRICKY}).scan(source)
    assert [(found.kind, found.name, found.replacement) for found in scan.findings] == [
        ("removed", "lib.config", "lib.settings"),
        ("removed", "lib.only_for_checkers", None),
        ("removed", "lib.settings.dropped", None),
        ("removed", "lib.strict(was_keyword=)", None),
        ("deprecated", "lib.clip(a_min=)", "lib.clip(low=)"),
    ]
    (skipped,) = scan.skipped
    assert skipped.name == "lib.sparse"
    assert "No module named 'not_installed'" in skipped.reason


@pytest.mark.parametrize(
    ("name", "message", "replacement"),
    [
        ("a.old", "a.old is deprecated: use a.b.new (a v0.4.25 or newer) or a.c.new (any version).", "a.b.new"),
        ("numpy.Inf", "`np.Inf` was removed in the NumPy 2.0 release. Use `np.inf` instead.", "numpy.inf"),
        ("a.old", "a.old has been moved to a.extend.old.", "a.extend.old"),
        ("a.old", "a.old is deprecated. Use new instead.", "new"),
        ("a.old", "Deprecated in favor of the public `a.new()`", "a.new"),
        ("a.f(q=)", "Passing 'p' or 'q' to a.f is deprecated. Please use 'x' and 'y' respectively.", "a.f(y=)"),
        ("a.old", "a.old is deprecated. Use https://a.example/guide to migrate.", None),
        ("a.old", "The use of a.old is deprecated, so do not use it.", None),
        ("a.old", "a.old is deprecated; use standard operations on arrays.", None),
    ],
)
def test_a_replacement_is_given_only_if_the_message_names_one(name, message, replacement):
    assert replacement_in(message, name) == replacement
