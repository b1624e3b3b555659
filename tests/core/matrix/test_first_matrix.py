"""What `init` writes: the Pythons for each choice, the packages that are watched, and pytest's arguments."""

import random
import re
import shlex
import textwrap
from datetime import UTC, datetime
from pathlib import PurePath

import pytest

from jaxwatch_core.matrix.config import parse_config
from jaxwatch_core.matrix.discovery.pythons import KnownPython, PythonPicker, allowed_pythons
from jaxwatch_core.matrix.discovery.suite import ProjectLayout, StarterSuite, choose_suite
from jaxwatch_core.matrix.discovery.versions import choose_versions, choose_versions_blindly
from jaxwatch_core.matrix.plan import Planner, Selection
from jaxwatch_core.matrix.server_config import FileContext
from jaxwatch_core.matrix.starter import starter_matrix
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.requirements import Metadata, ProjectRequirements
from jaxwatch_core.model.suite_needs import SuiteNeeds

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def release(version, year, minors=None, python=None):
    tags = tuple(f"cp3{minor}-cp3{minor}" for minor in minors) if minors else ("py3-none",)
    return Release(version=version, uploaded=datetime(year, 1, 1, tzinfo=UTC), wheel_tags=tags, requires_python=python)


JAX = [("0.1", 2019, 6, 7), ("0.2", 2021, 8, 9), ("0.3", 2023, 9, 11), ("0.4", 2024, 10, 13), ("0.5", 2026, 12, 14)]
INDEX = {
    "jax": [release(version, year, python=f">=3.{first}") for version, year, first, _ in JAX],
    "jaxlib": [release(version, year, range(first, last + 1)) for version, year, first, last in JAX],
    "flax": [release("1", 2021), release("2", 2024)],
    "slowpoke": [release("1", 2023, [10, 11])],
    "compiled": [release("1", 2026, [13]).but(has_sdist=True)],
}


def picker_for(requires, requires_python=None, installed=range(8, 14)):
    metadata = Metadata(name="app", requires=requires, extras=("test",))
    known = [KnownPython(full_version=f"3.{minor}.1", is_installed=minor in installed) for minor in range(7, 15)]

    def requirements_on(python):
        requirements = ProjectRequirements({"python_version": python.version}, metadata)
        requirements.add_project(["test"])
        return requirements

    own = KnownPython(full_version="3.11.1", is_installed=True)
    candidates = allowed_pythons(known, requires_python)
    return PythonPicker(candidates, own, requirements_on, lambda name: INDEX.get(name, []), NOW)


def cells_in(text):
    config = parse_config("matrix.yaml", text.encode(), FileContext(PurePath("/app"), PurePath("/"), "file:///index"))
    (project,) = config.projects.values()
    return Planner(config.server, lambda name: [], "3.11", NOW).plan(project, Selection()).cells


def written(versions):
    cells = cells_in(starter_matrix("app", SuiteNeeds(), versions, StarterSuite(), uses_absltest=False))
    return {" ".join([cell.recipe.python, *map("=".join, cell.choices.items())]) for cell in cells}


@pytest.mark.parametrize(
    ("requires", "options", "cells"),
    [
        (["jax>=0.3"], {}, {"3.11 jax=floor", "3.12 jax=latest"}),
        (["jax>=0.4"], {}, {"3.12 jax=floor", "3.12 jax=latest"}),
        (["jax>=0.1"], {}, {"3.9 jax=floor", "3.12 jax=latest"}),  # older than any usable Python
        (["jax>=0.1"], {"installed": [8, 11, 13]}, {"3.8 jax=floor", "3.13 jax=latest"}),
        (["jax>=0.2"], {"installed": [11]}, {"3.9 jax=floor", "3.12 jax=latest"}),
        (["jax>=0.2"], {"requires_python": ">=3.10,!=3.12.*"}, {"3.11 jax=floor", "3.13 jax=latest"}),
        (["jax"], {}, {"3.12 jax=latest"}),
        (["jax"], {"requires_python": "<3.12"}, {"3.11 jax=latest"}),
        (["jax"], {"requires_python": ">=3.20"}, {"3.20 jax=latest"}),
        (["jax>=0.2,<0.4"], {}, {"3.9 jax=floor", "3.11 jax=declared", "3.12 jax=latest"}),
        (["jax==0.3"], {}, {"3.11 jax=floor", "3.12 jax=latest"}),
        (["flax>=1"], {}, {"3.11 jax=declared flax=floor", "3.12 jax=latest flax=declared"}),
        (["jax", "slowpoke; extra == 'test'"], {}, {"3.11 jax=latest"}),
        (["jax", "compiled"], {}, {"3.13 jax=latest"}),
        (["jax", "flax>=1; extra == 'test'", "jax>=0.3; extra == 'test'"], {}, {"3.12 jax=latest"}),
        (["jax; extra == 'test'", "jaxtyping"], {}, {"3.12"}),
    ],
)
def test_each_choice_gets_a_python_on_which_it_means_what_it_says(requires, options, cells):
    assert written(choose_versions(picker_for(requires, **options), imported=())) == cells


def test_an_undeclared_jax_shows_in_the_imports():
    assert written(choose_versions(picker_for([]), imported={"os", "jax"})) == {"3.12 jax=latest"}


def test_what_cannot_be_tested_is_said():
    notes = choose_versions(picker_for(["jax>=0.1"], "<3.12"), imported=()).notes
    assert "can install jax 0.5, which needs Python >=3.12" in notes[0]
    assert "allows jax 0.1, but the oldest that can be installed with its tests is 0.2" in notes[1]


def test_without_an_index_latest_gets_the_newest_python_at_hand():
    versions = choose_versions_blindly(picker_for(["jax>=0.3"]), imported=())
    assert written(versions) == {"3.11 jax=floor", "3.13 jax=latest"}


def test_the_file_loads_whatever_its_values_and_so_do_its_examples():
    versions = choose_versions(picker_for(["jax>=0.3,<0.5", "flax"]), imported=())
    generator = random.Random(0)
    for _ in range(30):
        odd = "".join(generator.choices("a7 .-#:{},'\"\\*&!é\U0001f600\u00a0\x7f", k=6))
        arguments = shlex.join(["-k", odd])
        (cell, *_) = cells_in(starter_matrix(odd, SuiteNeeds(), versions, StarterSuite(arguments), uses_absltest=True))
        assert cell.recipe.pytest == arguments
    text = starter_matrix("app", SuiteNeeds(), versions, StarterSuite(), uses_absltest=False)
    uncommented = cells_in(re.sub(r"(?m)^( +)# (\w+: )", r"\1\2", text))
    assert {(cell.recipe.suite, cell.recipe.timeout) for cell in uncommented} == {("tests", 7200), ("demo", 7200)}
    assert {str(cell.recipe.accelerator) for cell in uncommented} == {"cpu", "gpu"}


FILES = ["conftest.py", "pkg/core.py", "pkg/core_test.py", "examples/test_demo.py", "my tests/test_c.py"]
FILES += ["qa/unit/test_a.py", "qa/slow/test_b.py", "tests/test_old.py"]


def workflow(step, job=""):
    return {".github/workflows/ci.yml": f"jobs:\n  build:\n    {job}\n    steps:\n    - {step}\n"}


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ({}, "tests"),
        ({"tox.ini": "[testenv]\ncommands =\n  py311: pytest --cov pkg {posargs:qa}"}, "qa"),
        ({"tox.ini": "\ufeff[testenv]\r\nchangedir = {toxinidir}/qa\r\ncommands = pytest unit {posargs}"}, "qa/unit"),
        ({"tox.toml": "[env_run_base]\ncommands = [['pytest', {replace = 'posargs', default = ['qa']}]]"}, "qa"),
        ({"pyproject.toml": "[tool.hatch.envs.default.scripts]\ntest = 'pytest {args:qa}'"}, "qa"),
        ({"noxfile.py": "def tests(s):\n s.install('pytest')\n s.run('pytest', *(s.posargs or ['qa']))"}, "qa"),
        ({"Makefile": "DIR ?= qa\ntest-all:\n\tpytest\ntest: x\n\t@$(PY) -m pytest \\\n\t $(DIR) $(ARGS)"}, "qa"),
        (
            {"test.sh": 'cd _tmp\npytest -n "$(nproc)" --pyargs pkg -k "not big" "$@" 2>&1 | tee log'},
            "pkg -k 'not big'",
        ),
        (
            {"test.sh": "pytest qa/unit --ignore=qa/unit/test_a.py -k a\npytest pkg"},
            "qa/unit pkg --ignore=qa/unit/test_a.py",
        ),
        ({"test.sh": "pytest qa --ignore qa/slow\nX=1 pytest qa/slow/test_b.py::test_x"}, "qa"),
        ({"test.sh": 'cd "$(dirname "$0")"\npython3 -m pytest qa'}, "qa"),
        ({"test.sh": "pytest 'my tests' pkg/*_test.py gone ../other"}, "'my tests' pkg/*_test.py"),
        (workflow("run: uv run --with pytest pytest -nauto --cov=pkg --cov-report xml qa"), "qa"),
        (
            workflow("run: coverage run -m pytest --db prof.db -m 'not slow' --ignore=examples/"),
            "-m 'not slow' --ignore=examples",
        ),
        (workflow("run: pytest ${{ matrix.part }}", "strategy: {matrix: {part: [qa/unit, pkg]}}"), "qa/unit pkg"),
        (workflow("run: pytest qa -k '${{ inputs.k }}' -n ${{ steps.x.outputs.n }} $(id)"), "qa"),
        (workflow("run: pytest ${{ github.event.issue.title }}"), "tests"),
        (workflow("{run: pytest unit, working-directory: qa}"), "qa/unit"),
        (workflow("run: pytest $DIR", "env: {DIR: qa}"), "qa"),
        (workflow("run: pip install pytest qa"), "tests"),
        (workflow("{name: Benchmarks, run: pytest qa/slow}"), "tests"),
        ({".gitlab-ci.yml": "unit: {script: [pytest qa]}"}, "qa"),
        ({"tox.ini": "junk", "noxfile.py": "def (", ".github/workflows/a.yml": "jobs: [", "Makefile": "\0"}, "tests"),
    ],
)
def test_pytests_arguments_come_from_the_projects_own_scripts(files, arguments):
    contents = {name: textwrap.dedent(text).encode() for name, text in files.items()}
    assert choose_suite(ProjectLayout(FILES), contents).arguments == arguments


def test_testpaths_count_first_unless_they_are_gone():
    def arguments(testpaths, script):
        return choose_suite(ProjectLayout(FILES, testpaths=testpaths), {"test.sh": script}).arguments

    assert arguments(["qa/"], b"pytest pkg -k one") == ""
    assert arguments(["qa/"], b"pytest -m 'not slow'") == "-m 'not slow'"
    assert arguments(["gone"], b"pytest pkg") == "pkg"


X64 = {"JAX_ENABLE_X64": "1"}
NOT_CARRIED = "HF_TOKEN: abc, JAX_PLATFORMS: cpu, UV_PYTHON: '3.9', A: '${{ secrets.A }}', B: 'https://me:pw@host'"


@pytest.mark.parametrize(
    ("files", "env", "unsettled"),
    [
        (workflow("run: JAX_ENABLE_X64=1 pytest qa"), X64, []),
        (workflow("run: uv run env JAX_ENABLE_X64=1 pytest qa -o a=b"), X64, []),
        (workflow("{run: pytest qa, env: {JAX_ENABLE_X64: 1}}", "env: {JAX_ENABLE_X64: 0}"), X64, []),
        (workflow("run: pytest qa", f"env: {{JAX_ENABLE_X64: 1, {NOT_CARRIED}}}"), X64, ["A", "B"]),
        (workflow('run: echo "JAX_ENABLE_X64=1" >> $GITHUB_ENV\n    - run: pytest qa'), X64, []),
        (workflow("run: make test", "env: {JAX_ENABLE_X64: 1}") | {"Makefile": "test:\n\tpytest qa"}, X64, []),
        (
            {"test.sh": "LOCAL=1\nexport JAX_ENABLE_X64=1 GONE=1\nunset GONE\nOTHER=1 ls\npytest\nexport LATE=1"},
            X64,
            [],
        ),
        ({"test.sh": "JAX_ENABLE_X64=1 pytest qa\nJAX_ENABLE_X64=0 pytest qa"}, X64, []),
        ({"test.sh": "export JAX_ENABLE_X64=1\npytest qa\nSOME=1 pytest pkg"}, X64, ["SOME"]),
        ({"test.sh": "cd qa\nPYTHONPATH=$PYTHONPATH:../src N=$(nproc) pytest"}, {"PYTHONPATH": "src"}, ["N"]),
        ({"test.sh": "XLA_FLAGS='--a=8 --b' pytest"}, {"XLA_FLAGS": "--a=8 --b"}, []),
        ({"tox.ini": "[testenv]\nsetenv =\n  JAX_ENABLE_X64 = 1\n  gpu: A = 1\ncommands = pytest"}, X64, []),
        ({"noxfile.py": "def tests(s):\n s.run('pytest', env={'JAX_ENABLE_X64': '1'})"}, X64, []),
        ({"pyproject.toml": "[tool.pixi.tasks]\ntest = {cmd = 'pytest', env = {JAX_ENABLE_X64 = '1'}}"}, X64, []),
        ({"Makefile": "LOCAL = 1\nexport JAX_ENABLE_X64 = 1\ntest:\n\tpytest"}, X64, []),
        ({".gitlab-ci.yml": "variables: {JAX_ENABLE_X64: 1}\nunit: {script: [pytest qa]}"}, X64, []),
    ],
)
def test_the_plain_variables_around_pytest_reach_every_cell(files, env, unsettled):
    contents = {name: files[name].encode() for name in sorted(files, key=lambda name: name.startswith("."))}
    suite = choose_suite(ProjectLayout(FILES), contents)
    versions = choose_versions(picker_for(["jax>=0.3"]), imported=())
    cells = cells_in(starter_matrix("app", SuiteNeeds(), versions, suite, uses_absltest=False))
    assert [cell.recipe.env for cell in cells] == [env, env]
    assert suite.unsettled == unsettled
