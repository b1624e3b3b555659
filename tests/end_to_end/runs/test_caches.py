"""No cache may change a result: not by what a job did to it, not by damage, and not by being trimmed."""

import json
import shutil
from typing import NamedTuple

import pytest

from support.workspace import GOOD, USES_LIB, GitRepository, pyproject

SETUP = """
    import pathlib, setuptools
    with open({log!r}, "a") as log: log.write(".")
    pathlib.Path("generated.py").write_text("VALUE = " + pathlib.Path("value.txt").read_text())
    setuptools.setup(name="app", version="1", py_modules=["app"], install_requires=["lib"])
"""


@pytest.fixture
def cache(jaxwatch):
    jaxwatch.variables["JAXWATCH_CACHE"] = str(jaxwatch.folder / "cache")
    return jaxwatch.folder / "cache"


def statuses(done):
    return {cell["suite"]: cell["status"] for cell in done.json["cells"]}


@pytest.mark.slow
def test_an_installed_package_is_reused_only_if_no_attempt_touched_it(jaxwatch, index):
    harms = {
        "edited": "was = file.stat(); file.write_text(file.read_text().replace('n 1', 'n 2')); os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))",
        "replaced": "file.unlink(); file.write_text('')",
        "extended": "file.with_name('more.py').touch()",
        "poisoned": "next(file.parent.glob('__pycache__/*.pyc')).write_bytes(b'')",
        "restricted": "file.parent.chmod(0o700)",
        "untouched": "pass",
    }
    for name in harms:
        index.add(name, "1.0", GOOD)
    seen = jaxwatch.folder / "seen"
    test = f"""
import importlib, json, os, pathlib, pytest
@pytest.mark.parametrize("name, harm", {list(harms.items())!r})
def test_it(name, harm):
    module = importlib.import_module(name)
    file = pathlib.Path(module.__file__)
    assert module.value() == 1 and not file.with_name("more.py").exists() and file.parent.stat().st_mode & 0o005
    with open({str(seen)!r}, "a") as seen: print(json.dumps([name, file.stat().st_ctime_ns]), file=seen)
    exec(harm)
"""
    jaxwatch.write({"app/test_it.py": test})
    jaxwatch.matrix(f"requirements: {json.dumps(list(harms))}\nsuites: {{a: {{run: pytest}}, b: {{run: pytest}}}}")
    assert statuses(jaxwatch.run("--jobs", 1)) == {"a": "passed", "b": "passed"}
    copies = [name for name, _ in {tuple(json.loads(line)) for line in seen.read_text().splitlines()}]
    assert {name for name in harms if copies.count(name) == 1} == {"extended", "untouched"}


@pytest.mark.slow
def test_one_build_serves_a_revision_with_all_that_it_wrote(jaxwatch, index):
    index.add("lib", "1.0", GOOD)
    log = jaxwatch.folder / "builds"
    test = "import generated\ndef test_it(): assert generated.VALUE == int(open('value.txt').read())"
    jaxwatch.write({"app/setup.py": SETUP.format(log=str(log)), "app/app.py": "", "app/test_it.py": test})
    jaxwatch.matrix("suites: {a: {pytest: .}, b: {pytest: .}}")
    for value in (1, 2):
        jaxwatch.write({"app/value.txt": str(value), "builds": ""})
        assert statuses(jaxwatch.run()) == {"a": "passed", "b": "passed"}
        assert log.read_text() == ".."  # one call for the build's requirements, and one for the wheel


class CompilingRun(NamedTuple):
    status: str
    cache_held: list[str]  # what each attempt found in its compilation cache; "None" if it had none


def compiling(jaxwatch, then="pass"):
    """Writes a suite that notes what its compilation cache holds, and adds to that. Returns a function to run it."""
    jaxwatch.index.add("jaxlib", "0.6.2")
    seen = jaxwatch.folder / "seen"
    test = f"""
        import os, pathlib
        def test_it():
            folder = os.environ.get("JAX_COMPILATION" "_CACHE_DIR")
            found = folder and [file.read_text() for file in pathlib.Path(folder).iterdir()]
            with open({str(seen)!r}, "a") as seen: print(found, file=seen)
            if folder: pathlib.Path(folder, "program").write_text("code")
            {then}
    """
    jaxwatch.write({"app/test_it.py": test})
    jaxwatch.matrix("requirements: jaxlib")

    def run(*options, **files):
        jaxwatch.write({"seen": "", "app/edit.txt": str(len(jaxwatch.logs))} | files)
        (cell,) = jaxwatch.run("--no-bisect", *options).json["cells"]
        return CompilingRun(cell["status"], seen.read_text().split())

    return run


@pytest.mark.slow
def test_compiled_programs_reach_the_next_run_but_no_retry(jaxwatch):
    run = compiling(jaxwatch, then="assert not os.path.exists('broken')")
    assert run() == CompilingRun("passed", cache_held=["[]"])
    assert run(**{"app/broken": ""}) == CompilingRun("failed", cache_held=["['code']", "None"])


@pytest.mark.slow
def test_the_compilation_cache_is_skipped_when_fresh_configured_or_damaged(jaxwatch, cache):
    run = compiling(jaxwatch)
    assert run() == CompilingRun("passed", cache_held=["[]"])
    assert run("--fresh") == CompilingRun("passed", cache_held=["None"])
    sets_its_own_cache = {"app/conftest.py": "# jax.config.update('jax_compilation_cache_dir', ...)"}
    assert run(**sets_its_own_cache) == CompilingRun("passed", cache_held=["None"])
    (archive,) = cache.glob("compiled/*.zip")
    archive.write_bytes(archive.read_bytes().replace(b"code", b"junk"))
    assert run(**{"app/conftest.py": None}) == CompilingRun("passed", cache_held=["[]"])
    assert run() == CompilingRun("passed", cache_held=["['code']"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("message", "status"), [("Error reading persistent compilation cache entry", "passed"), ("no clue", "flaky")]
)
def test_a_suite_that_fails_only_with_the_compilation_cache_loses_it(jaxwatch, message, status):
    run = compiling(jaxwatch, then=f"assert not folder, {message!r}")
    assert run() == CompilingRun(status, cache_held=["[]", "None"])
    assert run() == CompilingRun("passed", cache_held=["None"])


def scramble(file):
    data = file.read_bytes()
    middle = len(data) // 2
    file.chmod(0o755)
    file.write_bytes(data[:middle] + b"\0\xff(" + data[middle + 3 :])


@pytest.mark.slow
def test_damage_to_any_cache_is_repaired(jaxwatch, index, cache):
    index.add_series("lib", [GOOD, GOOD])
    files = {"app.py": "", "test_it.py": USES_LIB}
    flit = files | {"pyproject.toml": pyproject(requires=["lib"])}
    index.add_sdist("app", "1", files)
    GitRepository(jaxwatch.folder / "remote").commit("first", flit)
    computed = files | {"setup.py": SETUP.format(log="/dev/null"), "value.txt": "1"}
    jaxwatch.write({f"app/{name}": text for name, text in computed.items()})
    sources = {"folder": "app", "sdist": "pypi:app==1", "git": (jaxwatch.folder / "remote").as_uri()}
    projects = {name: {"source": source, "matrix": {"packages": {"lib": "1.0"}}} for name, source in sources.items()}
    lib = {"pyproject.toml": pyproject("lib"), "lib.py": f"__version__ = '1'\n{GOOD}"}
    GitRepository(jaxwatch.folder / "lib").commit("first", lib)
    projects["sdist"]["matrix"]["packages"]["lib"] = "git:main"
    jaxwatch.write({"matrix.yaml": json.dumps({"upstreams": {"lib": {"repo": "lib"}}, "projects": projects})})

    def run():
        return [cell["status"] for cell in jaxwatch.run(JAXWATCH_REUSE_DAYS="0").json["cells"]]

    assert run() == ["passed"] * 3
    # Every file at once, and then only those that nothing but their hashes could tell from sound ones.
    for patterns in (["*/**/*"], ["uv/**/lib/*.py", "installed/**/*.py"], ["uv/**/flit_core/*.py", "builds/*"]):
        damaged = [file for pattern in patterns for file in cache.glob(pattern) if file.is_file()]
        assert damaged
        for file in damaged:
            scramble(file)
        assert run() == ["passed"] * 3
    shutil.rmtree(cache / "installed")
    (cell,) = jaxwatch.run("--fresh", "--project", "git").json["cells"]
    assert cell["status"] == "passed"
    assert "without uv's cache" not in jaxwatch("log", cell["jobs"][0]).out


@pytest.mark.slow
def test_jobs_side_by_side_pass_while_the_limit_empties_the_cache(jaxwatch, index, cache):
    index.add_series("lib", [GOOD] * 3)
    jaxwatch.write({"app/test_it.py": USES_LIB})
    jaxwatch.matrix("matrix: {packages: {lib: '>=1'}}")
    done = jaxwatch.run("--jobs", 2, JAXWATCH_CACHE_SIZE="100kB")
    assert [cell["status"] for cell in done.json["cells"]] == ["passed"] * 3
    assert sum(file.stat().st_size for file in cache.rglob("*") if file.is_file()) < 100_000


@pytest.mark.slow
def test_balanced_shards_run_each_test_once(jaxwatch):
    seen = jaxwatch.folder / "seen"
    test = f"""
        import os, pytest
        @pytest.mark.parametrize("name", open("names").read())
        def test_it(name):
            with open({str(seen)!r}, "a") as seen: print(name, os.getpid(), file=seen)
    """
    slow = "def pytest_runtest_logreport(report):\n    report.duration = 9 * (report.nodeid[-2] in 'ac')"
    slow = f"import pytest\n@pytest.hookimpl(tryfirst=True)\n{slow}"
    jaxwatch.matrix("shards: 2")
    for names, together in (("abcd", True), ("abcef", False)):
        jaxwatch.write({"app/test_it.py": test, "app/conftest.py": slow, "app/names": names, "seen": ""})
        assert jaxwatch.run().code == 0
        ran = [line.split() for line in seen.read_text().splitlines()]
        assert sorted(name for name, _ in ran) == list(names)
        assert (dict(ran)["a"] == dict(ran)["c"]) == together
