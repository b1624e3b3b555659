"""Which lines a scan calls removed. In each source, exactly those that end in `# dead` are."""

import textwrap

import pytest

from support.scan_world import ScanWorld

OLD = {
    "__init__.py": "from lib import sub\ndef old(): pass\ndef kept(x=0, old_word=0): pass\nTrue_ = True",
    "sub.py": "def old(): pass\ndef kept(): pass",
    "gone.py": "def thing(): pass",
}
NEW = {
    "__init__.py": "from lib import sub\ndef new(): pass\ndef kept(x=0): pass",
    "sub.py": "def kept(): pass",
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return ScanWorld(tmp_path_factory.mktemp("releases"), {"0.4.30": OLD, "0.10.0": NEW})


def check(world, files):
    marked = {
        (name, number)
        for name, text in files.items()
        for number, line in enumerate(textwrap.dedent(text).split("\n"), start=1)
        if line.endswith("# dead")
    }
    scan = world.scan(files)
    assert {(found.file, found.line) for found in scan.findings if found.kind == "removed"} == marked
    return scan


SOURCES = {
    "every style of import": """
        import lib, lib.sub as s
        import lib.gone  # dead
        from lib import (
            kept,
            old,  # dead
            sub as t,
        )
        from lib.gone import thing  # dead
        from lib.sub import old as renamed  # dead
        lib.old()  # dead
        s.old()  # dead
        t.old()  # dead
        lib.sub.old.__name__  # dead
        old(), thing(), renamed(), s.kept()
    """,
    "dynamic lookups": """
        import importlib
        module = importlib.import_module("lib.sub")
        module.old  # dead
        importlib.import_module("lib.gone")  # dead
        getattr(module, "old")  # dead
    """,
    "a star import": """
        from lib.sub import *
        old()  # dead
        kept(), print(), defined_by_exec
    """,
    "aliases": """
        import lib
        alias = other = lib.sub
        first, second = lib, 1
        alias.old  # dead
        first.old  # dead
        alias = second
        alias.old
        (walrus := other).old  # dead
        class Holder:
            inner = lib
            value = inner.old  # dead
            def method(self):
                return inner.old
    """,
    "shadows": """
        import lib
        def parameter(lib): return lib.old
        def local():
            lib = make()
            return lib.old
        def loop():
            for lib in libs: lib.old
        def opened():
            with open() as lib: lib.old
        anonymous = lambda lib: lib.old
        listed = [lib.old for lib in libs]
        text = "lib.old"  # lib.old
        self.lib.old
        def plain(): return [f"{lib.old}" for _ in libs]  # dead
    """,
    "imports that come later or elsewhere": """
        def early(): return late.old  # dead
        import lib as late
        def load():
            global lazy
            import lib as lazy
        def use(): return lazy.old  # dead
    """,
    "tests that are not about the release": """
        import argparse, os, lib
        def plain(value):
            if not hasattr(value, "shape"): lib.old  # dead
            if "DEBUG" in os.environ: lib.old  # dead
            if hasattr(argparse.Namespace(), "debug"): lib.old  # dead
            made = lib.kept()
            if made is None or made.size > 1 or "key" in made: lib.old  # dead
    """,
    "keywords": """
        import functools, lib
        from lib import kept
        kept(x=1, **more)
        kept(
            old_word=1,  # dead
        )
        functools.partial(lib.kept, old_word=1)  # dead
    """,
    "try": """
        import contextlib, lib
        try:
            from lib import new as either
        except ImportError:
            from lib import old as either
        try:
            from lib.gone import thing
            lib.old
        except ImportError:
            thing = None
        else:
            lib.old
        try: value = lib.old
        except AttributeError: value = lib.sub.old  # dead
        try: lib.kept(old_word=1)
        except TypeError: lib.kept()
        with contextlib.suppress(AttributeError): lib.old
        with pytest.raises(AttributeError): lib.old
    """,
    "a try that is no fallback": """
        import lib
        try: lib.old()  # dead
        except (ValueError, ImportError): pass
        try: from lib import old  # dead
        except ModuleNotFoundError: pass
        try: import lib.gone  # dead
        except ImportError: raise RuntimeError("Install lib")
        try:
            def later(): return lib.old  # dead
        except Exception: pass
        try: risky()
        except KeyError: lib.old  # dead
        finally: lib.sub.old  # dead
    """,
    "an optional package": """
        try:
            import lib
        except ImportError:
            lib = None
        try:
            import torch
            HAS_TORCH = True
        except ImportError:
            HAS_TORCH = False
        if lib is not None: lib.old  # dead
        if HAS_TORCH: lib.old  # dead
        else: lib.sub.old  # dead
    """,
    "hasattr and getattr": """
        import importlib.util, inspect, lib
        if hasattr(lib, "old"): lib.old
        elif hasattr(lib, "new"): lib.sub.old  # dead
        else: lib.old
        one = lib.new if hasattr(lib, "new") else lib.old
        two = hasattr(lib, "old") and lib.old
        three = getattr(lib, "new", None) or lib.old
        four = getattr(lib, "new", None)
        if four is None: four = lib.old
        five = getattr(lib, "new", lib.old)  # dead
        if "old" in dir(lib): lib.old
        if importlib.util.find_spec("lib.gone") is not None: import lib.gone
        if "old_word" in inspect.signature(lib.kept).parameters: lib.kept(old_word=1)
        if hasattr(lib, "old") or verbose: lib.old  # dead
        if hasattr(thing, "old"): lib.old  # dead
    """,
    "versions": """
        import importlib.metadata, sys, lib
        from packaging import version
        if lib.__version_info__ < (0, 5): lib.old
        else: lib.sub.old  # dead
        if version.parse(lib.__version__) >= version.parse("0.5"): pass
        else: lib.old
        if (0, 4) <= tuple(int(part) for part in lib.__version__.split(".")[:2]) < (0, 6): lib.old
        if tuple(map(int, importlib.metadata.version("lib").split("."))) > (0, 6): lib.old  # dead
        major, minor, *_ = map(int, lib.__version__.split("."))
        if minor < 5: lib.old
        if (major, minor) == (0, 10): lib.old  # dead
        if lib.__version__.startswith("0.4"): lib.old
        if sys.version_info < (3, 8): lib.old
        if lib.__version__ < "0.5": lib.old  # dead
    """,
    "flags and early exits": """
        import lib
        IS_NEW = lib.__version_info__ >= (0, 5)
        HAS_OLD = False
        try:
            from lib import old
            HAS_OLD = True
        except ImportError:
            pass
        DEBUG = False
        def by_flags():
            if not IS_NEW: lib.old
            if HAS_OLD: lib.old
            if DEBUG: lib.old  # dead
        def returns():
            if IS_NEW: return lib.new()
            return lib.old()
        def returns_from_try():
            try: return lib.new()
            except AttributeError: pass
            return lib.old()
        def may_return(early):
            if early: return
            if not IS_NEW: raise Unsupported
            lib.old()  # dead
        def loops():
            for item in items:
                if IS_NEW: continue
                lib.old()
            lib.old()  # dead
    """,
    "helpers": """
        import lib
        from packaging.version import Version
        def at_least(wanted): return Version(lib.__version__) >= Version(wanted)
        def has_old():
            try: from lib import old
            except ImportError: return False
            return True
        def _legacy(): return lib.old()
        def _shared(): return lib.old()  # dead
        chosen = lib.new if at_least("0.5") else _legacy
        if at_least("0.6"): _shared()
        if has_old(): lib.old
    """,
    "objects and calls under try": """
        import lib
        class Model:
            IS_NEW = hasattr(lib, "new")
            def __init__(self):
                self.is_old = lib.__version_info__ < (0, 5)
                self.changes = hasattr(lib, "old")
            def call(self):
                self.changes = compute()
                if self.is_old: self._old_way()
                if not Model.IS_NEW: lib.old
                if self.changes: lib.old  # dead
            def _old_way(self): lib.old
            def _unmentioned(self): lib.old  # dead
        def tried(): return lib.old
        def main(): return lib.old  # dead
        try: tried()
        except AttributeError: pass
        try: main()
        except Exception: log()
    """,
    "skipped tests": """
        import lib, pytest, unittest
        @pytest.mark.skipif(lib.__version_info__ >= (0, 5), reason="")
        def test_marked(): lib.old
        @unittest.skipUnless(hasattr(lib, "old"), "")
        class Old:
            def test(self): lib.old
        def test_skips():
            if not hasattr(lib, "old"): pytest.skip()
            lib.old
        @pytest.mark.skipif(slow, reason="")
        def test_runs(): lib.old  # dead
    """,
    "types": """
        import typing, lib
        if typing.TYPE_CHECKING: from lib import old
        else: lib.old  # dead
        def quoted(x: "lib.old"):
            y: lib.old = 1
        def evaluated(x: lib.old): pass  # dead
    """,
    "lazy annotations": """
        from __future__ import annotations
        import lib
        def annotated(x: lib.old = 1) -> lib.old: pass
        def with_default(x=lib.old): pass  # dead
    """,
    "a name that the project puts back": """
        import lib
        if not hasattr(lib, "old"): lib.old = lib.new
        lib.old()
    """,
    "silenced lines": """
        import lib
        lib.old  # jaxwatch: ignore
        lib.old  # noqa  # jaxwatch: ignore[private, removed]
        lib.old  # jaxwatch: ignore[private]  # dead
    """,
}


@pytest.mark.parametrize("case", SOURCES)
def test_only_the_lines_that_would_fail_are_called_removed(world, case):
    scan = check(world, {"app.py": SOURCES[case]})
    assert [skipped for skipped in scan.skipped if skipped.kind != "package"] == []


def test_flags_aliases_and_guards_are_followed_from_file_to_file(world):
    files = {
        "src/app/__init__.py": "from . import compat\nif not compat.IS_NEW:\n    from . import legacy",
        "src/app/compat.py": "import lib as backend\nIS_NEW = backend.__version_info__ >= (0, 5)",
        "src/app/legacy.py": "from lib import old",
        "src/app/lib.py": "import lib\nlib.old  # dead",
        "src/app/main.py": "from .compat import *\nif not IS_NEW: backend.old\nbackend.sub.old  # dead",
        "tests/test_app.py": "import app.compat\nif app.compat.IS_NEW: app.compat.backend.old  # dead",
        "src/app/either.py": "try:\n    from .first import old\nexcept ImportError:\n    from .second import thing",
        "src/app/first.py": "from lib import old",
        "src/app/second.py": "from lib.gone import thing",
        "scripts/lib.py": "old = 1",
        "scripts/run.py": "import lib\nlib.old",
    }
    check(world, files)


@pytest.mark.parametrize(
    "guard",
    [
        "checks.older(lib.__version__, '0.5')",
        "not hasattr(lib.kept(1), 'new_method')",
        "getattr(lib.kept(), 'new_method', None) is None",
        "'old_option' in lib.sub.kept.__kwdefaults__",
    ],
)
def test_a_guard_that_cannot_be_worked_out_is_named_and_not_called_removed(world, guard):
    scan = check(world, {"app.py": f"import lib, checks\nif {guard}:\n    lib.old"})
    (skipped,) = (skipped for skipped in scan.skipped if skipped.kind == "name")
    assert skipped.name == "lib.old"
    assert "app.py:3" in skipped.reason


def test_very_long_chains_of_branches_are_read(world):
    branches = "".join(f"elif x == {number}: y = lib.kept\n" for number in range(300))
    check(world, {"app.py": f"import lib\nif x: pass\n{branches}else: lib.old  # dead"})
