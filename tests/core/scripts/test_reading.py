"""What is read from a script or a notebook before anything runs."""

import json

import pytest
from packaging.specifiers import SpecifierSet

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.python_code import parse
from jaxwatch_core.scripts.notebook import read_notebook
from jaxwatch_core.scripts.requirements import (
    distributions_to_add,
    inline_metadata,
    nearest_python,
    requirements_of_pip_commands,
)
from jaxwatch_core.scripts.syntax import Need, imports_in, needs_a_test_runner

IMPORTS = """
import os, haiku as hk
from orbax import checkpoint
try:
    import wandb
except ImportError:
    import tensorboardX
try:
    import yaml
except ImportError:
    raise SystemExit("install it")
if TYPE_CHECKING:
    import torch
with contextlib.suppress(ImportError):
    import rich
def plot():
    import matplotlib.pyplot
if __name__ == "__main__":
    import foo
"""


def notebook(*sources):
    cells = [{"cell_type": "markdown", "source": "# Title"}]
    cells += [{"cell_type": "code", "source": source.splitlines(keepends=True)} for source in sources]
    return read_notebook("a.ipynb", json.dumps({"cells": cells}).encode())


def test_an_import_of_jaxlib_needs_nothing_beside_jax():
    assert distributions_to_add(imports_in(parse("import jax, jaxlib")), provided={"jax"}) == {}


def test_the_packages_that_imports_need():
    needed = distributions_to_add(imports_in(parse(IMPORTS)), provided={"dm-foo", "pyyaml"})
    assert {name: imported.need for name, imported in needed.items()} == {
        "dm-haiku": Need.CERTAIN,
        "orbax-checkpoint": Need.CERTAIN,
        "matplotlib": Need.CONDITIONAL,
        "tensorboardx": Need.CONDITIONAL,
    }


@pytest.mark.parametrize(
    ("name", "code", "needs_pytest"),
    [
        ("test_a.py", "print('hi')\ndef test_a(): assert 0", True),
        ("a_test.py", "class A(unittest.TestCase):\n    def test_a(self): pass", True),
        ("test_a.py", "def test_a(): pass\ndef test_b(): test_a()", True),
        ("repro.py", "jax.config.update('x', 1)\nKEY = key(0)\ndef test_a(): pass", True),
        ("repro.py", "def test_a(): pass\nif __name__ == '__main__': pytest.main([__file__])", True),
        ("test_a.py", "def test_a(): pass\nif __name__ == '__main__': unittest.main()", True),
        ("test_a.py", "def test_a(): pass\ntest_a()", False),
        ("test_a.py", "class T(Case):\n    def test_a(self): pass\nif __name__ == '__main__': absltest.main()", False),
        ("test_a.py", "assert 1 + 1 == 2", False),
        ("train.py", "def test_step(batch): pass\ntrain()", False),
    ],
)
def test_tests_that_nothing_calls_need_pytest(name, code, needs_pytest):
    assert needs_a_test_runner(parse(code), name) is needs_pytest


def test_a_block_of_inline_metadata():
    block = '# /// script\n# requires-python = ">=3.12.1"\n# dependencies = [\n#   "jax<0.5",\n# ]\n# ///\nimport jax\n'
    metadata = inline_metadata("a.py", block)
    assert metadata.dependencies == ("jax<0.5",)
    assert nearest_python(metadata.requires_python, 11) == "3.12"
    assert nearest_python(SpecifierSet("<3.10"), 12) == "3.9"
    assert inline_metadata("a.py", "import jax") is None
    for broken in (block.replace("# ///\n", ""), block.replace("jax<0.5", "jax 0.5"), block.replace("# ]\n", "")):
        with pytest.raises(UsageError, match=r"block of a\.py is not valid"):
            inline_metadata("a.py", broken)


def test_install_lines_become_requirements_and_never_run():
    read = notebook(
        '%%capture\n!pip install -q -U pip "jax[cuda12]==0.4.20" \\\n    -f https://example.invalid flax>=0.7 > /dev/null',
        "try:\n    import optax\nexcept ImportError:\n    %pip install optax  # for Colab\nx = 1",
        "%%bash\napt-get install -y ffmpeg\npython -m pip install -r more.txt {name} && echo done",
    )
    assert requirements_of_pip_commands(read.pip_arguments) == ["jax==0.4.20", "flax>=0.7", "optax", "-r more.txt"]
    assert [(cell.number, cell.source) for cell in read.cells] == [
        (3, "try:\n    import optax\nexcept ImportError:\n    pass\nx = 1"),
        (4, "%%bash\n:\n:"),
    ]


def test_colab_and_timing_lines_leave_plain_python():
    guarded = "try:\n    import google.colab\nexcept ImportError:\n    pass"
    read = notebook(
        "%matplotlib inline\nfrom google.colab import drive\ndrive.mount('/content')",
        "%%time\n%timeit -n 3 f(x)\ny = (5\n  % n\n  != 3)",
        guarded,
    )
    assert [cell.source for cell in read.cells] == ["pass\npass\npass", "#\nf(x)\ny = (5\n  % n\n  != 3)", guarded]
    assert not read.needs_ipython
    assert notebook("%env A=1").needs_ipython
    assert not notebook('text = """\n!important\n"""').needs_ipython


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"cells": [', "its JSON is broken"),
        ("<!DOCTYPE html>", "it is a web page"),
        ('{"nbformat": 3, "worksheets": []}', "format 3"),
        ("[1]", "no list of `cells`"),
        ('{"cells": [{"cell_type": "code", "source": 1}]}', "no list of `cells`"),
        ('{"cells": [], "metadata": {"kernelspec": {"language": "julia"}}}', "is in julia"),
    ],
)
def test_a_file_that_is_no_notebook(content, cause):
    with pytest.raises(UsageError, match=cause):
        read_notebook("a.ipynb", content.encode("utf-16"))
