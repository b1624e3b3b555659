"""Working out test requirements from a project's files, which needs no index."""

import pytest

from jaxwatch_core.model.suite_needs import SuiteNeeds
from jaxwatch_worker.builds.project_files import ProjectFiles
from jaxwatch_worker.builds.suite_needs import propose_needs
from support.workspace import pyproject, write_files

TEST = "\ndef test_it(): pass\n"
EXTRAS = "[project.optional-dependencies]\n"


@pytest.fixture
def propose(tmp_path):
    def of(files, more="", requires=("jax",), **options):
        package = {} if requires is None else {"pyproject.toml": pyproject(requires=requires, more=more)}
        write_files(tmp_path, {"app/__init__.py": "", "tests/test_a.py": TEST} | package | files)
        project = ProjectFiles(tmp_path)
        return propose_needs(project, project.static_metadata, **options)

    return of


@pytest.mark.parametrize(
    ("more", "files", "expected"),
    [
        (EXTRAS + "dev = ['other']\ntest-gpu = ['other']\ntests = ['kit']", {}, "`extras: [tests]`"),
        (EXTRAS + "dev = ['kit']\nlatest = ['other']", {}, "`extras: [dev]`"),
        (EXTRAS + "dev = ['other']\n[dependency-groups]\ntest = ['kit']", {}, "`groups: [test]`"),
        (
            "",
            {"tests/requirements.txt": "kit", "docs-requirements.txt": "x"},
            "`requirements: [-r tests/requirements.txt]`",
        ),
        (
            "[tool.poetry.group.test.dependencies]\nkit = '^0.4.2'\nb = '~1.2'\nc = '*'",
            {},
            '`requirements: ["kit>=0.4.2,<0.5", "b>=1.2,<1.3", c]`',
        ),
        ("[tool.poetry.dev-dependencies]\nkit = {version = '2', extras = ['x']}", {}, '`requirements: ["kit[x]==2"]`'),
        ("[tool.pdm.dev-dependencies]\ntest = ['kit', '-e file:///x']", {}, "`requirements: [kit]`"),
        ("[tool.hatch.envs.default]\ndependencies = ['kit']", {}, "`requirements: [kit]`"),
        ("[tool.uv]\ndev-dependencies = ['kit']", {}, "`requirements: [kit]`"),
        ("", {"setup.py": "NEEDS = ['kit']\nsetup(tests_require=NEEDS)"}, "`requirements: [kit]`"),
        ("", {"setup.cfg": "[options]\ntests_require =\n  kit"}, "`requirements: [kit]`"),
        (
            "",
            {"tox.ini": "[testenv]\ndeps =\n  py27: mock\n  -r{toxinidir}/ci.txt", "ci.txt": "kit"},
            "`requirements: [kit]`",
        ),
        ("[tool]\npoetry = 3\npdm = {dev-dependencies = {test = 3}}", {"setup.py": "def (", "tox.ini": "]["}, ""),
    ],
)
def test_each_tools_list_is_read(propose, more, files, expected):
    assert str(propose(files, more).needs) == expected


def test_tools_and_heavy_packages_come_only_if_the_tests_cannot_do_without_them(propose):
    dev = [
        "app[docs]",
        "ruff",
        "mypy",
        "torch",
        "tensorflow-cpu",
        "jax[cuda12]>=0.4,<0.5",
        "kit; python_version<'3.12'",
    ]
    code = "import mypy, pytest, tensorflow\ndef test_it():\n    pytest.importorskip('torch')\n    import torch"
    proposal = propose({"tests/test_a.py": code}, EXTRAS + f"docs = ['sphinx']\ndev = {dev}")
    assert proposal.needs.requirements == ("mypy", "tensorflow-cpu", "jax>=0.4", 'kit ; python_version < "3.12"')
    assert proposal.left_out == ("sphinx", "ruff", "torch")
    assert proposal.guesses == ()


def test_only_what_is_sure_to_be_imported_is_guessed(propose):
    code = """
        import os, yaml, helper, app.extra
        from typing import TYPE_CHECKING
        from utils import close
        if TYPE_CHECKING:
            import for_types
        try:
            import maybe
        except ImportError:
            import fallback
        def test_it(mocker):
            from sklearn import datasets
    """
    files = {
        "tests/test_a.py": code,
        "tests/helper.py": "import indirect",
        "conftest.py": "pytest_plugins = ['pytest_thing']",
        "tests/test_newer_syntax.py": "import newer\ndef f[[T](): pass",
        "app/extra.py": "import declared, undeclared\ndef f():\n    import lazy",
        "examples/yaml/main.py": "import for_an_example",
    }
    settings = "[tool.pytest.ini_options]\naddopts = '--cov=app -n2 --jaxtyping-packages=app,beartype.beartype'"
    proposal = propose(files, EXTRAS + "plots = ['declared>=2', 'unused']\n" + settings)
    assert proposal.needs == SuiteNeeds(requirements=("declared>=2",))
    assert set(proposal.guesses) == {
        *("pyyaml", "scikit-learn", "indirect", "newer", "pytest-thing"),
        *("pytest-mock", "pytest-cov", "pytest-xdist", "jaxtyping", "beartype"),
    }


def test_a_guess_never_hides_that_the_package_cannot_be_imported(propose):
    files = {"app/__init__.py": "import scipy, jax", "tests/test_a.py": "import app, scipy" + TEST}
    assert propose(files, requires=["numpy"]).guesses == ("jax",)


@pytest.mark.parametrize(
    ("arguments", "more", "expected"),
    [
        ("", "", ("one", "two")),
        ("tests/slow -k tests", "", ("two",)),
        ("tests/test_a.py::test_it", "", ("one",)),
        ("--ignore tests/slow", "", ("one",)),
        ("", "[tool.pytest.ini_options]\ntestpaths = ['tests/slow']", ("two",)),
        ("", "[tool.pytest.ini_options]\npython_files = 'check_*.py'", ("three",)),
    ],
)
def test_only_the_tests_that_the_suite_collects_count(propose, arguments, more, expected):
    files = {"tests/test_a.py": "import one", "tests/slow/test_b.py": "import two", "check_c.py": "import three"}
    assert propose(files, more, arguments=arguments).guesses == expected


def test_a_plain_folder_takes_its_requirements_file_whole(propose):
    files = {"requirements.txt": "jax==0.4.20\ntorch", "main.py": "import jax, lib", "tests/test_a.py": "import main"}
    proposal = propose(files, requires=None)
    assert (str(proposal.needs), proposal.guesses) == ("`requirements: [-r requirements.txt]`", ("lib",))


def test_a_published_release_gets_nothing_from_a_url(propose):
    more = EXTRAS + "test = ['kit @ git+https://example.invalid/kit', 'other @ https://example.invalid/o.whl']"
    proposal = propose({"tests/test_a.py": "import kit"}, more, is_published=True)
    assert str(proposal.needs) == "`requirements: [kit]`"


def test_what_only_other_tests_import_is_left_out(propose):
    files = {"tests/test_a.py": "import one", "tests/test_b.py": "import two, pytest"}
    proposal = propose(files, EXTRAS + "test = ['one', 'two', 'pytest', 'unimported']", arguments="tests/test_a.py")
    assert proposal.needs.requirements == ("one", "pytest", "unimported")


def test_what_the_dependencies_already_say_is_not_copied(propose):
    dependencies = ["jax>=0.4,<0.9", "numpy", "scipy>=1.5", "old; python_version < '3.9'"]
    files = {
        "requirements.txt": "JAX >= 0.4, < 0.9\nnumpy",
        "requirements-dev.txt": "-r requirements.txt\nblack\nkit\nscipy>=1.9\nold",
    }
    assert propose(files, requires=dependencies).needs == SuiteNeeds(requirements=("kit", "scipy>=1.9", "old"))
