"""The planner derives each rewrite from the releases alone. The releases here are text, and are really imported."""

import textwrap

import pytest

from jaxwatch_core.fix.editing.files import edit_file
from jaxwatch_core.fix.rewrites.candidates import RewriteGoal, rewrites_ahead, rewrites_for
from jaxwatch_core.model.observations import Frame
from jaxwatch_core.model.recipe import ResolveRequest, Revision
from jaxwatch_core.model.results import Failure
from jaxwatch_core.replay.stored_results import CompletedTask, distinct_tasks
from jaxwatch_core.replay.suspend import ResultsNeeded
from jaxwatch_core.scan.findings import ScanSpec
from jaxwatch_core.scan.replacements import is_offered_alone, names_offered_in
from jaxwatch_core.search.spec import End
from jaxwatch_core.search.state import SearchState
from support.scan_world import NOW, RECIPE, ScanWorld, read_texts

WARNS = """
import warnings
def __getattr__(name):
    if name not in OLD:
        raise AttributeError(f"module 'lib' has no attribute {name!r}")
    warnings.warn(f"lib.{name} is deprecated. {OLD[name][1]}", DeprecationWarning, stacklevel=2)
    return OLD[name][0]
"""
TREE_UTIL = {"tree_util.py": "def tree_map(f, tree): ..."}
TREE = {"tree.py": "def map(f, tree): ..."}
EXTEND = {
    "extend/__init__.py": "",
    "extend/core.py": "from lib._core import Prim as Prim",
    "extend/util.py": "def wrap(): ...",
}
COMMON = {
    "_core.py": "class Prim: ...\ndef backend(): ...\njit_p = Prim()",
    "devices.py": "from lib._core import backend as backend",
}
PJIT = dict.fromkeys(["pjit.py", "primitives.py"], "from lib._core import jit_p\npjit_p = jit_p\ndel jit_p")
RELEASES = {
    "1.0": COMMON | PJIT | TREE_UTIL | {
        "__init__.py": """
            from lib import tree_util, bridge
            from lib.tree_util import tree_map
            from lib._core import Prim
            float, inf = float, 1e999
            NINF = -inf
            def prod(x): ...
            def product(x): ...
            def clip(x, a_min=None, a_max=None): ...
            def save(x, *, fast=False, old=1): ...
            def doomed(): ...
            def make_mesh(shape, names): ...
            class Param: ...
            class Optimizer:
                def __init__(self, model, wrt=Param): ...
        """,
        "bridge.py": "from lib._core import backend as get_backend",
        "util.py": "def wrap(): ...",
    },
    "2.0": COMMON | PJIT | TREE_UTIL | TREE | EXTEND | {
        "__init__.py": textwrap.dedent("""
            from lib import tree, tree_util, bridge, _core
            OLD = {
                "tree_map": (tree_util.tree_map, "Use lib.tree.map or lib.tree_util.tree_map."),
                "Prim": (_core.Prim, ""),
                "float": (float, ""),
                "NINF": (-1e999, "Use `-lib.inf` instead."),
                "floats": (lambda x: x, "Use `lib.prod` with a proper type instead."),
            }
            inf = 1e999
            def prod(x): ...
            def product(x):
                warnings.warn("`product` is deprecated. Please use `prod` instead.")
            def clip(x, min=None, max=None, *, a_min=None, a_max=None):
                warnings.warn("The arguments 'a_min' and 'a_max' are deprecated. Use 'min' and 'max'.")
            def save(x, *, fast=False, old=1, new=1):
                warnings.warn("The keyword old is deprecated. Use new instead.")
            def doomed(): ...
            def make_mesh(shape, names): ...
            class Param: ...
            class Optimizer:
                def __init__(self, model, wrt=Param): ...
            class Table:
                def items(self): ...
                def iteritems(self):
                    warnings.warn("iteritems is deprecated. Use .items instead.")
        """) + WARNS,
        "bridge.py": "from lib._core import backend as get_backend",
        "util.py": "def wrap(): ...",
    },
    "3.0": COMMON | TREE_UTIL | TREE | EXTEND | {
        "__init__.py": """
            from lib import tree, tree_util
            inf = 1e999
            def prod(x): ...
            def clip(x, min=None, max=None): ...
            def save(x, *, new=1): ...
            def create_mesh(shape, names): ...
            class Param: ...
            class Optimizer:
                def __init__(self, model, wrt): ...
            class OldOptimizer: ...
            class List: ...
            class Table:
                def items(self): ...
        """,
        "pjit.py": "",
        "primitives.py": "from lib._core import jit_p as jit_p",
    },
}  # fmt: skip


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return ScanWorld(tmp_path_factory.mktemp("releases"), RELEASES)


def failure(message, line=2, kind="AttributeError"):
    return Failure(test="t", kind=kind, message=message, frames=[Frame(path="app.py", line=line, function="f")])


def plan(world, text, *failures, oldest="1.0", newest="3.0", planner=rewrites_for):
    """Returns the text that each rewrite gives, the rewrites, and the tasks that they took."""
    source, revision = read_texts({"app.py": text}), Revision(content="c")
    spec = ScanSpec(recipe=RECIPE, now=NOW, bad=End(revision=revision, wanted=ResolveRequest(now=NOW)))
    goal, completed = RewriteGoal(revision, "lib", oldest, "2.0", newest, newest, failures), []
    while True:
        try:
            rewrites = list(planner(SearchState(spec, completed), goal))
            break
        except ResultsNeeded as suspended:
            for task in distinct_tasks(suspended.tasks):
                completed.append(CompletedTask(len(completed), task, world.do(task, source)))
    return [edit_file("app.py", text, each.edits, lambda _: False).text for each in rewrites], rewrites, completed


@pytest.mark.parametrize(
    ("before", "error", "after"),
    [
        ("import lib\nlib.tree_map", "tree_map", "import lib\nlib.tree_util.tree_map"),
        ("import lib\nlib.product(lib.float)", "product", "import lib\nlib.prod(float)"),
        ("import lib\nf(lib.NINF, lib.floats)", "NINF", "import lib\nf(-lib.inf, lib.floats)"),
        ("from lib import bridge\nbridge.get_backend()", "bridge", "from lib import devices\ndevices.backend()"),
        ("import lib\nlib.make_mesh()", "make_mesh", "import lib\ntry:\n    from lib import create_mesh as make_mesh\nexcept ImportError:\n    from lib import make_mesh\nmake_mesh()"),
        ("from lib import Prim", "Prim", "try:\n    from lib.extend.core import Prim\nexcept ImportError:\n    from lib import Prim"),
        ("from lib.pjit import pjit_p", "pjit_p", "try:\n    from lib.primitives import jit_p as pjit_p\nexcept ImportError:\n    from lib.pjit import pjit_p"),
        ("from lib import util\nutil.wrap", "util", "try:\n    from lib.extend import util\nexcept ImportError:\n    from lib import util\nutil.wrap"),
        ("import lib\nlib.clip(x, a_max=1)", "unexpected keyword argument 'a_max'", "import lib\nlib.clip(x, None, 1)"),
        ("import lib\nlib.save(x, fast=True)", "unexpected keyword argument 'fast'", "import lib\nlib.save(x)"),
        ("import lib\nlib.Optimizer(m)", "Optimizer.__init__() missing 1 required argument: 'wrt'", "import lib\nlib.Optimizer(m, wrt=lib.Param)"),
        ("import lib\nt.iteritems()", "'Table' object has no attribute 'iteritems'", "import lib\nt.items()"),
        ("import lib\nm.a = [lib]", "Found a <class 'list'> in attribute 'a'. Wrap it in lib.List(...).", "import lib\ntry:\n    from lib import List\nexcept ImportError:\n    List = list\nm.a = List([lib])"),
    ],
)  # fmt: skip
def test_the_best_rewrite_works_from_the_floor_on(world, before, error, after):
    texts, _, _ = plan(world, f"{before}\nlib.x\n", failure(error))
    assert texts[0] == f"{after}\nlib.x\n"


def test_a_higher_floor_allows_the_name_that_the_release_puts_first(world):
    texts, _, _ = plan(
        world, "import lib\nlib.tree_map\nlib.Prim\nlib.clip(a_min=0)", failure("tree_map"), oldest="2.0"
    )
    assert texts[0] == "import lib\nimport lib.extend.core\nlib.tree.map\nlib.extend.core.Prim\nlib.clip(min=0)"


def test_a_keyword_that_has_no_position_raises_the_floor(world):
    texts, rewrites, _ = plan(world, "import lib\nlib.save(x, old=2)", failure("unexpected keyword argument 'old'"))
    assert (texts, rewrites[0].floor) == (["import lib\nlib.save(x, new=2)"], "2.0")


def test_an_error_may_name_a_replacement_for_what_still_exists(world):
    texts, _, _ = plan(
        world, "import lib\nlib.Optimizer(m, lib)", failure("Use lib.OldOptimizer instead of lib.Optimizer.")
    )
    assert "from lib import OldOptimizer as Optimizer" in texts[0]


def test_a_fallback_that_works_stays_and_a_name_with_no_replacement_blocks_nothing(world):
    text = "import lib\nlib.product\ntry:\n    lib.product\nexcept AttributeError:\n    pass\nlib.doomed()\n"
    texts, rewrites, _ = plan(world, text, failure("no attribute 'product'"))
    assert texts[0] == text.replace("product", "prod", 1)
    assert rewrites[0].notes == ("No replacement for lib.doomed was found in lib.",)


@pytest.mark.parametrize(("kind", "tasks"), [("AssertionError", 0), ("ValueError", 1)])
def test_a_breakage_that_is_no_name_asks_no_release(world, kind, tasks):
    _, rewrites, completed = plan(world, "import lib\nlib.product", failure("2 != 0", kind=kind))
    assert (rewrites, len(completed)) == ([], tasks)


def test_ahead_of_a_failure_only_what_a_release_states_is_used(world):
    text = "import lib\nlib.product, lib.make_mesh, lib.typo\n"
    texts, _, _ = plan(world, text, planner=lambda *arguments: rewrites_ahead(*arguments, with_deprecated=False))
    assert texts == [text.replace("product", "prod")]


@pytest.mark.parametrize(("with_deprecated", "after"), [(False, []), (True, ["import lib\nlib.tree_util.tree_map\n"])])
def test_deprecated_names_are_rewritten_if_asked(world, with_deprecated, after):
    def ahead(state, goal):
        return rewrites_ahead(state, goal, with_deprecated)

    assert plan(world, "import lib\nlib.tree_map\n", newest="2.0", planner=ahead)[0] == after


def test_options_and_flags_that_a_failure_calls_unknown_are_dropped(world):
    text = "import lib, os\nlib.config.update('gone', lib)\nos.environ['XLA_FLAGS'] = '--a --b=1'\nlib.x\n"
    in_lib = failure("Unrecognized config option: gone").but(
        frames=[Frame(path="lib/c.py", line=1, function="f", package="lib")]
    )
    texts, _, _ = plan(world, text, in_lib, failure("Unknown flags in XLA_FLAGS: --b=1", kind="Crash"))
    assert texts == ["import lib, os\nos.environ['XLA_FLAGS'] = '--a'\nlib.x\n"]


@pytest.mark.parametrize(
    ("message", "offered", "is_alone"),
    [
        ("'a.Markup' is deprecated. Import 'safe.Markup' instead.", "safe.Markup", True),
        ("`Settings` has been moved to the `lib-settings` package. See https://a.org/b.c", "lib_settings", True),
        ("a.f is deprecated: it should be imported from a.windows instead.", "a.windows", True),
        ("`np.float` was a deprecated alias for the builtin `float`.", "float", True),
        ("Use `from a.b import f` instead.", "a.b.f", True),
        ("Use `np.asarray` with a proper dtype instead.", "np.asarray", False),
        ("Use np.sort(a, axis=0) instead.", "np.sort", False),
    ],
)
def test_what_a_message_offers(message, offered, is_alone):
    assert (names_offered_in(message)[0], is_offered_alone(message, offered)) == (offered, is_alone)
