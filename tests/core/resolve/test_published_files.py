"""Judging a published release's files and URLs."""

import pytest

from jaxwatch_core.model.project_urls import repository_in
from jaxwatch_core.resolve.needs import published
from jaxwatch_core.resolve.needs.collection import PytestCommand
from jaxwatch_core.resolve.needs.imports import SourceTree

TEST = "\ndef test_it(tmp_path): pass\n"


def found_in(files):
    return published.find_tests(SourceTree(files, lambda path: files[path].encode()), PytestCommand("", {}))


def test_helpers_and_examples_are_not_the_packages_tests():
    found = found_in({"app/test_util.py": "class Case:\n    def test_loss(x): pass", "examples/main_test.py": TEST})
    assert (found.runnable, found.elsewhere) == ([], ["examples"])


def test_examples_inside_the_package_are_left_out_unless_they_are_among_its_tests():
    own = ["app/example_layers/a_test.py", "app/tests/examples/test_a.py", "tests/examples/test_a.py"]
    others = ["app/graph_examples/train_test.py", "src/app/examples/mnist/tests/test_a.py"]
    found = found_in(dict.fromkeys(own + others, TEST))
    assert (found.runnable, found.elsewhere) == (own, ["app/graph_examples", "src/app/examples"])


@pytest.mark.parametrize(
    ("code", "beside", "lacking"),
    [
        ("from utils import close" + TEST, "tests/utils.py", "the module utils"),
        ("from .helpers import close" + TEST, "tests/helpers.py", "the module helpers"),
        ("from . import helpers" + TEST, "tests/helpers.py", "the module helpers"),
        ("from tests.shapes import square" + TEST, "tests/shapes.py", "the module tests.shapes"),
        ("import tests.shapes" + TEST, "tests/shapes.py", "the module tests.shapes"),
        ("def test_it(key): pass", "conftest.py", "the fixture key"),
        ("def f[[T](): pass" + TEST, "conftest.py", "a conftest.py that skips tests/test_a.py on older Pythons"),
    ],
)
def test_tests_that_need_a_file_which_the_sdist_left_out(code, beside, lacking):
    found = found_in({"tests/test_a.py": code, "tests/__init__.py": ""})
    assert (found.is_usable, found.lacking) == (False, lacking)
    assert found_in({"tests/test_a.py": code, beside: ""}).is_whole


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("http://www.GitHub.com/owner/name/tree/main/sub#readme", "https://github.com/owner/name"),
        ("git+https://gitlab.com/group/sub/name/-/issues", "https://gitlab.com/group/sub/name"),
        ("https://index.example:8443/git/name.git", "https://index.example:8443/git/name.git"),
        ("https://github.com/owner", None),
        ("https://github.com:8080/owner/name", None),
        ("https://github.com@inside.example/owner/name", None),
        ("https://github.com.inside.example/owner/name", None),
        ("https://github.com/../name", None),
        ("file:///srv/private", None),
        ("/srv/private", None),
        ("ssh://git@github.com/owner/name", None),
        ("ext::sh -c true", None),
        ("--upload-pack=true", None),
    ],
)
def test_only_a_known_host_is_asked_for_a_repository(url, expected):
    urls = {"Funding": "https://github.com/sponsors/owner", "Source": url}
    assert repository_in(urls, "https://index.example/simple") == expected


def test_the_modules_to_import():
    assert published.top_level_modules(["tree_math/__init__.py", "tests/__init__.py", "x.py"], "tree-math") == [
        "tree_math"
    ]
    assert published.top_level_modules(["src/haiku/__init__.py", "src/haiku/a.py", "setup.py"], "dm-haiku") == ["haiku"]
    assert published.top_level_modules(["orbax/export/__init__.py"], "orbax-export") == ["orbax.export"]


def test_a_repository_lends_its_tests_and_none_of_the_packages_code():
    paths = ["lib/src/app/__init__.py", "lib/tests/app.py", "README.md"]
    assert published.folder_of_package(paths, ["app"]) == "lib"
    assert published.folder_of_package(paths, ["other"]) is None
    theirs = ["app/__init__.py", "app/unpublished.py", "app/a_test.py", "app/testdata/a.json", "tests/conftest.py"]
    assert published.files_to_borrow(theirs, ["app/__init__.py"], ["app"]) == theirs[2:]
