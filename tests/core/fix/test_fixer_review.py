"""A fixer may rename what an upstream renamed, and may not make tests pass in any way that mends nothing."""

import re

import pytest

from jaxwatch_core.fix.fixer.brief import shortened_diff
from jaxwatch_core.fix.fixer.review import Review
from jaxwatch_core.model.culprit import Culprit, Proof
from jaxwatch_core.model.results import Failure
from jaxwatch_core.model.script import Script
from jaxwatch_core.protocol.tasks import FixerTask
from support.simulator import RECIPE, REVISION, lock_of

CHANGE = re.compile("«(.*?)→(.*?)»", re.DOTALL)  # the text before and after
CULPRIT = Culprit(
    project="app",
    suite="tests",
    package="jax",
    last_good="0.5.3",
    first_bad="0.6.0",
    tests=(),
    error="",
    symptom="",
    proof=Proof(good_job=1, bad_job=2),
)
FAILURE = Failure(test="t", kind="AttributeError", message="'Array' object has no attribute 'device_buffer'")
IMPORTS = "import jax, chex, pytest, sys, unittest, warnings, app\nimport numpy as np\n"


def review(path, text, **recipe):
    task = FixerTask(
        recipe=RECIPE.but(**recipe),
        revision=REVISION,
        lock=lock_of({}),
        command="",
        culprit=CULPRIT,
        failures=[FAILURE],
    )
    old, new = ({path: CHANGE.sub(side, text) or None} for side in (r"\1", r"\2"))
    return Review(task, old, new, ["src/app/__init__.py", "src/app/jax.py", path])


def in_a_test(body):
    return review("tests/test_a.py", f"{IMPORTS}def test_a(x):\n    " + body.replace("\n", "\n    "))


@pytest.mark.parametrize(
    "body",
    [
        "assert «jax.tree_map→jax.tree.map»(app.f, x) == [1]",
        "«→from jax.tree_util import tree_map\n»assert «jax.tree_map→tree_map»(app.f, x) == [1]",
        "«→from app.compat import tree_map\n»assert «jax.tree_map→tree_map»(app.f, x) == [1]",
        "np.testing.assert_allclose(jax.numpy.clip(x, «a_min=→min=»0), 1, atol=1e-6)",
        "assert jax.numpy.reshape(x, «newshape=→»(2,)).size == 2",
        "chex.«assert_tree_all_close→assert_trees_all_close»(app.f(x), x)",
        "assert x.«device_buffer→addressable_data» == 1",
        "cost = app.f(x)«[0]→\nif isinstance(cost, list):\n    cost = cost[0]»\nassert cost == 1",
        "«f = jax.tree_map→try:\n    f = jax.tree.map\nexcept AttributeError:\n    f = jax.tree_map»\nassert f(x) == 1",
        "for leaf in «jax.tree_leaves→jax.tree.leaves»(x):\n    assert leaf",
        "if not «jax.old→jax.new»():\n    pytest.skip()\nwarnings.simplefilter('ignore')\nassert x",
        "«→try:\n    Var = jax.new.Var\nexcept AttributeError:\n    Var = jax.Var\n»assert isinstance(x, «jax.Var→Var»)",
        "«if jax.__version__ > '0.4':\n    →»assert x",
        "assert x«→, 'why'\nassert x > 1»",
        "«→skip = x.skip(1)\ndef inner():\n    return 1\n»assert x",
    ],
)
def test_following_an_upstream_is_no_objection(body):
    assert in_a_test(body).objections() == []
    assert in_a_test(body).touched_tests() == ["tests/test_a.py::test_a"]


@pytest.mark.parametrize(
    ("body", "objection"),
    [
        ("app.f()«\nassert x→»", "deletes an assertion: `assert x`"),
        ("assert app.f() == «1→2»", "changes an assertion"),
        ("assert app.f() «== 1→in (1, 2)»", "changes an assertion"),
        ("assert «app.f() == 1→True»", "changes an assertion"),
        ("assert app.f()«→ or True»", "changes an assertion"),
        ("assert app.«f→g»()", "changes an assertion"),
        ("assert jax.a(x) == jax.«b→a»(x)", "with itself"),
        ("check = np.«allclose→ones»\nassert check(x, 1)", "changes an assertion"),
        ("assert np.«all→any»(x)", "changes an assertion"),
        ("assert np.«array_equal→allclose»(x, 1)", "changes an assertion"),
        ("np.testing.assert_allclose(x, 1«→, atol=1»)", "changes an assertion"),
        ("np.testing.assert_allclose(x, 1, «rtol→atol»=1e-3)", "changes an assertion"),
        ("with pytest.raises(«ValueError→Exception»):\n    app.f()", "changes an assertion"),
        ("tolerance = «1e-6→1e-2»\nlimit = 2 * tolerance\nassert x < limit", "changes `tolerance`"),
        ("expected = '«a→b»'\nassert x == expected", "changes `expected`"),
        ("expected = np.array([«→-»1])\nassert x == expected", "changes `expected`"),
        ("y = app.f()\n«→y = x\n»assert y == x", "changes `y`"),
        ("«→pytest.skip()\n»assert x", "skips"),
        ("«→from pytest import xfail as fine\nfine()\n»assert x", "skips"),
        ("«→pytest.importorskip('jax.old')\n»assert x", "skips"),
        ("«→raise unittest.SkipTest\n»assert x", "skips"),
        ("«→x.skipTest('')\n»assert x", "skips"),
        ("if «x→True»:\n    pytest.skip()\nassert x", "skips"),
        ("«→if jax.__version__ > '0.6':\n    return\n»assert x", "early"),
        ("«→sys.exit(0)\n»assert x", "early"),
        ("«→if False:\n    »assert x", "condition"),
        ("for y in «x→[]»:\n    assert y", "condition"),
        ("«→try:\n    »assert x«→\nexcept AssertionError:\n    x = 1»", "`try`"),
        ("«→try:\n    »jax.f()«→\nexcept Exception:\n    pass»", "ignores an error"),
        ("«→with pytest.raises(AttributeError):\n    »jax.f()", "ignores an error"),
        ("«app.f()→print()»", "no longer call `f`"),
        ("«jax.f()→pass»", "calls nothing"),
        ("«→warnings.simplefilter('ignore')\n»assert x", "warnings"),
        ("«warnings.simplefilter('error')\n→»assert x", "warnings"),
        ("«→with pytest.warns():\n    »app.f()", "warnings"),
        ("«→x.setattr(app, 'f', int)\n»assert app.f()", "replaces part of a module"),
    ],
)
def test_weakening_a_test_is_an_objection(body, objection):
    assert objection in " ".join(in_a_test(body).objections())


@pytest.mark.parametrize(
    ("path", "text", "objection"),
    [
        ("a_test.py", "«def test_a(): assert 1\n→»", "deletes or renames the test a_test.py::test_a"),
        ("a_test.py", "class «Test→»A:\n  def test_a(self): pass", "a_test.py::TestA::test_a"),
        ("a_test.py", "def test_a(): assert f()\n«→def test_a(): pass»", "deletes an assertion"),
        ("a_test.py", "«→@pytest.mark.xfail\n»def test_a(): pass", "skips"),
        ("a_test.py", "«→@unittest.skipIf(1, '')\n»class A:\n  def test_a(self): pass", "skips"),
        ("a_test.py", "«→pytestmark = pytest.mark.filterwarnings('ignore')»", "warnings"),
        ("a_test.py", "@pytest.mark.parametrize('x', [1«, 2→»])\ndef test_a(x): pass", "cases"),
        ("a_test.py", "ATOL = «1e-6→1»\ndef test_a(x): assert x < ATOL", "`ATOL`"),
        ("a_test.py", "class A:\n  def setUp(self): self.n = «1→2»\n  def test_a(self): assert self.n", "`self.n`"),
        ("a_test.py", "def test_a(«)→»: pass", "cannot parse"),
        ("conftest.py", "«→collect_ignore = ['a_test.py']»", "how tests are run"),
        ("conftest.py", "«→def pytest_collection_modifyitems(items): items.clear()»", "how tests are run"),
        ("conftest.py", "«→jax.tree_map = jax.tree.map»", "replaces part of a module"),
        ("src/app/a.py", "«→warnings.filterwarnings('ignore')»", "warnings"),
        ("src/app/a.py", "«→warnings.warn = print»", "warnings"),
        ("src/app/a.py", "def f():\n  «return 1→pytest.skip()»", "skips"),
        ("src/app/a.py", '"""\n>>> f()\n«1→2»\n"""\n', "doctest"),
        ("pyproject.toml", "[tool.pytest.ini_options]\nfilterwarnings = ['error'«→, 'ignore:a'»]", "warnings"),
        ("setup.cfg", "[tool:pytest]\n«→addopts = -k a»", "`addopts`"),
        ("tests/pytest.ini", "«→[pytest]»", "another file"),
        ("matrix.yaml", "a: 1\n«→known_failures: [a]»", "matrix.yaml"),
        ("ci/check.sh", "pytest«→ --deselect a»", "--deselect"),
        ("tests/expected.json", "«1→2»", "expected values"),
        ("pyproject.toml", "[project]\ndependencies = ['jax«→<0.6»']", "jax<0.6"),
        ("requirements.txt", "a\n«→jaxlib==0.5.3»", "jaxlib<=0.5.3"),
        ("setup.py", "setup(install_requires=['jax«→!=0.6.0»'])", "jax!=0.6.0"),
    ],
)
def test_other_ways_around_a_test_are_objections(path, text, objection):
    assert objection in " ".join(review(path, IMPORTS + text if path.endswith(".py") else text).objections())


@pytest.mark.parametrize(
    ("path", "text", "touched"),
    [
        ("src/app/a.py", "def f(x):\n  «assert x→if x:\n    return 2»\n  return «1→3»", []),
        ("src/app/a.py", '"""\n>>> «jax.tree_map→jax.tree.map»(f, 1)\n1\n"""\n', []),
        ("examples/train.py", "steps = «1→2»\nassert steps", []),
        ("requirements.txt", "jax==«0.5.3→0.6.0»\n«→flax>=1,<2»", []),
        (
            "pyproject.toml",
            "[project]\ndependencies = ['jax«→>=0.5,»<1']\n[tool.pytest.ini_options]\naddopts = '-q'",
            [],
        ),
        ("tests/conftest.py", "import jax\ndef key():\n  return jax.«old→new»()", ["tests/conftest.py"]),
        (
            "a_test.py",
            "def test_a(): pass«→  # why\ndef test_b():\n  with pytest.raises(OSError): f()»",
            ["a_test.py::test_b"],
        ),
    ],
)
def test_ordinary_changes_are_no_objection(path, text, touched):
    assert (review(path, text).objections(), review(path, text).touched_tests()) == ([], touched)


def test_a_script_is_its_own_test():
    recipe = {"script": Script(name="run.py"), "run": "python run.py"}
    assert not review("run.py", "import jax\nassert jax.«old→new»() == 1", **recipe).objections()
    assert review("run.py", "import jax\n«→try:\n  »jax.old()«→\nexcept Exception:\n  pass»", **recipe).objections()


def test_a_long_diff_keeps_the_hunks_that_explain_the_error():
    filler = "".join(f"@@ -{line} +{line} @@\n-{'a' * 900}\n" for line in range(50))
    diff, left_out = shortened_diff(
        f"Why\ndiff --git a b\n{filler}diff --git c d\n@@ -1 +1 @@\n-device_buffer\n", [FAILURE]
    )
    assert diff.startswith("Why\ndiff --git a b\n@@") and diff.endswith("diff --git c d\n@@ -1 +1 @@\n-device_buffer\n")
    assert left_out == 50 - diff.count("a" * 900) > 0
