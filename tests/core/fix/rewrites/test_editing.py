"""The edits change the uses of a name through any style of import, and nothing else."""

import ast
import json
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxwatch_core.fix.editing.files import edit_file
from jaxwatch_core.model.edits import (
    AddKeyword,
    DropFlag,
    DropImport,
    DropKeyword,
    DropOption,
    NewName,
    PassByPosition,
    RenameAttribute,
    RenameKeyword,
    ReplaceName,
    WrapValue,
)
from jaxwatch_core.model.names import Parameter, Place, dotted_name
from support.scan_world import read_texts


def replace(old, new, needs_import=False, fallback=None, **fields):
    return ReplaceName(name=old, new=NewName(lookup=new, needs_import=needs_import, fallback=fallback), **fields)


def line(number):
    return Place(file="app.py", line=number)


def edit(text, *edits, file="app.py", exported=()):
    return edit_file(file, text, edits, lambda variable: variable in exported)


def check(before, after, *edits):
    edited = edit(textwrap.dedent(before), *edits)
    assert (edited.text, edited.skipped) == (textwrap.dedent(after), [])


MOVED = replace("lib:tree_map", "lib.tree:map")
RENAMED = replace("lib:num.product", "lib.num:prod")
FAR = replace("lib:core.Prim", "lib.extend.core:Prim", needs_import=True)
MODULE = replace("lib:util", "lib.extend.util:", needs_import=True)
NEGATED = replace("lib:NINF", "lib:inf", is_negated=True)
BUILTIN = replace("lib:float", "builtins:float")
FALLBACK = replace("lib:core.Prim", "lib.extend:Prim", fallback="lib.core:Prim")
OPTIONAL = "try:\n  import lib{}\nexcept ImportError:\n  lib = None\n"
TRY = "try:\n    from lib.extend import Prim{0}\nexcept ImportError:\n    from lib.core import Prim{0}\n"


@pytest.mark.parametrize(
    ("change", "before", "after"),
    [
        (MOVED, "import lib\nlib.tree_map(f)\n", "import lib\nlib.tree.map(f)\n"),
        (MOVED, "import lib as l\n@l.tree_map\ndef f(): ...", "import lib as l\n@l.tree.map\ndef f(): ..."),
        (MOVED, "import lib.num\nf'{lib.tree_map(f)}'\n", "import lib.num\nf'{lib.tree.map(f)}'\n"),
        (MOVED, "import lib\nfrom lib import tree\n(lib.tree_map)(lib)\n", "import lib\nfrom lib import tree\n(lib.tree.map)(lib)\n"),
        (FAR, "from lib import core\nimport lib.extend.core as c\ncore.Prim\n", "import lib.extend.core as c\nc.Prim\n"),
        (NEGATED, "import lib\nf(lib.NINF, lib.NINF ** 2)\n", "import lib\nf(-lib.inf, (-lib.inf) ** 2)\n"),
        (NEGATED, "from lib import a, NINF\n", "from lib import a\nimport lib\nNINF = -lib.inf\n"),
        (replace("lib:load", "lib:Model.load"), "from lib import load\n", "import lib\nload = lib.Model.load\n"),
        (MOVED, "from lib import tree_map  # why\n", "from lib.tree import map as tree_map  # why\n"),
        (MOVED, "from lib import tree_map as map\n", "from lib.tree import map\n"),
        (MOVED, "from lib import a, tree_map, b\n", "from lib import a, b\nfrom lib.tree import map as tree_map\n"),
        (MOVED, "from lib import a, tree_map as t", "from lib import a\nfrom lib.tree import map as t"),
        (MOVED, "from lib import (\n  a,\n  tree_map,\n)\n", "from lib import (\n  a,\n)\nfrom lib.tree import map as tree_map\n"),
        (MOVED, "from lib import (\n  a,\n  tree_map,  # why\n)\n", "from lib import (\n  a,\n  # why\n)\nfrom lib.tree import map as tree_map\n"),
        (MOVED, "from lib import a, \\\n  tree_map\n", "from lib import a\nfrom lib.tree import map as tree_map\n"),
        (MOVED, "from lib import \\\n  tree_map, \\\n  a\n", "from lib import \\\n  a\nfrom lib.tree import map as tree_map\n"),
        (MOVED, "if x: from lib import tree_map, a\n", "if x: from lib import a; from lib.tree import map as tree_map\n"),
        (RENAMED, "import lib.num as n\nx: n.product = (n\n  .product)\n", "import lib.num as n\nx: n.prod = (n\n  .prod)\n"),
        (RENAMED, "from lib.num import a, product\n", "from lib.num import a, prod as product\n"),
        (FAR, "import lib\nlib.core.Prim.x\nlib.y\n", "import lib\nimport lib.extend.core\nlib.extend.core.Prim.x\nlib.y\n"),
        (FAR, "from lib import core\ncore.Prim\n", "import lib.extend.core\nlib.extend.core.Prim\n"),
        (FAR, "from lib import core\ncore.Prim\ncore.y\n", "from lib import core\nimport lib.extend.core\nlib.extend.core.Prim\ncore.y\n"),
        (FAR, "from lib import core\nlib = core.Prim\n", "from lib.extend import core as lib_extend_core\nlib = lib_extend_core.Prim\n"),
        (FAR, "from lib import core\nx: 'core.Y' = core.Prim\n", "from lib import core\nimport lib.extend.core\nx: 'core.Y' = lib.extend.core.Prim\n"),
        (FAR, "def f():\n\timport lib\n\treturn lib.core.Prim, lib\n", "def f():\n\timport lib\n\timport lib.extend.core\n\treturn lib.extend.core.Prim, lib\n"),
        (MODULE, "from lib import util as u\nu.f\n", "from lib.extend import util as u\nu.f\n"),
        (MODULE, "import lib.util as u\n", "import lib.extend.util as u\n"),
        (MODULE, "import lib.util\nlib.util.f\n", "import lib.extend.util\nlib.extend.util.f\n"),
        (MODULE, "from lib.util.deep import a, b\n", "from lib.extend.util.deep import a, b\n"),
        (MODULE, "from lib.util import *\n", "from lib.extend.util import *\n"),
        (replace("lib:util", "lib.new:", fallback="lib.util:"), "from lib.util import a, b as c\n", "try:\n    from lib.new import a, b as c\nexcept ImportError:\n    from lib.util import a, b as c\n"),
        (BUILTIN, "import os\nimport lib\nlib.float(1)\n", "import os\nfloat(1)\n"),
        (BUILTIN, "import lib\nfloat = lib.float(lib)\n", "import lib\nimport builtins\nfloat = builtins.float(lib)\n"),
        (BUILTIN, "from lib import a, float\n", "from lib import a\n"),
        (BUILTIN, "def f():\n    from lib import float\n", "def f():\n    pass\n"),
        (FALLBACK, "from lib.core import Prim as P\n", TRY.format(" as P")),
        (FALLBACK, "import lib\nimport z\nlib.core.Prim(lib)\n", f"import lib\nimport z\n{TRY.format('')}Prim(lib)\n"),
        (DropImport(name="lib:gone"), "from lib import a, gone\nimport lib.gone\n", "from lib import a\n"),
        (DropImport(name="lib:gone"), "import lib.gone\nlib.x\n", "import lib\nlib.x\n"),
        (DropImport(name="lib:gone"), "from lib import gone  # why\nx = 1\n", "# why\nx = 1\n"),
    ],
)  # fmt: skip
def test_a_name_is_replaced_through_any_import(change, before, after):
    check(before, after, change)


@pytest.mark.parametrize(
    "text",
    [
        "import other as lib\nlib.tree_map\n",
        "import lib\ndef f(lib):\n    return lib.tree_map\n",
        "import lib\nx.lib.tree_map, lib.tree_map2, lib.a.tree_map, f(tree_map=1)\n",
        "import lib\n[lib.tree_map for lib in libs]\n",
        "import lib\n'lib.tree_map'  # lib.tree_map\n",
        "from . import lib\nfrom .lib import tree_map\nlib.tree_map\n",
        "import lib\nlib.tree_map = lib.tree.map\n",
        "# jaxwatch: ignore-file\nimport lib\nlib.tree_map\n",
    ],
)
def test_what_only_looks_alike_stays(text):
    check(text, text, MOVED)


def test_names_that_go_to_one_module_share_an_import():
    edits = [replace(f"lib:{name}", f"safe:{name}") for name in "ab"]
    check("from lib import a, b, c\n", "from lib import c\nfrom safe import a, b\n", *edits)


def test_a_spared_line_stays():
    text = "import lib\nif old:\n    lib.tree_map\nlib.tree_map\n"
    check(text, "import lib\nif old:\n    lib.tree_map\nlib.tree.map\n", MOVED.but(spared=(line(3),)))


def test_an_import_that_another_file_takes_stays():
    edited = edit("import lib\nlib.float\n", BUILTIN, exported=["lib"])
    assert edited.text == "import lib\nfloat\n"


@pytest.mark.parametrize(
    ("change", "before", "after"),
    [
        (RENAMED, "from lib.num import *\nproduct(x)\n", "from lib.num import *\nprod(x)\n"),
        (MOVED, "from lib import *\ntree_map(x)\n", "from lib import *\nimport lib.tree\nlib.tree.map(x)\n"),
        (RENAMED, "import lib\nxp = lib.num\nxp.product(x)\n", "import lib\nxp = lib.num\nxp.prod(x)\n"),
        (
            FAR,
            OPTIONAL.format("") + "lib.core.Prim\n",
            OPTIONAL.format("\n  import lib.extend.core") + "lib.extend.core.Prim\n",
        ),
        (MOVED, OPTIONAL.format("") + "lib.tree_map\n", OPTIONAL.format("") + "lib.tree.map\n"),
        (RENAMED, "from compat import n\nn.product(x)\n", "from compat import n\nn.prod(x)\n"),
        (RENAMED, "import compat\ncompat.n.product(x)\n", "import compat\ncompat.n.prod(x)\n"),
    ],
)
def test_the_scan_tells_what_the_imports_do_not(change, before, after):
    source = read_texts({"app.py": before, "compat.py": "import lib.num as n"})
    uses = [use for use in source.uses if dotted_name(use.lookup) == dotted_name(change.name)]
    check(before, after, change.but(uses=uses))


def test_a_use_that_cannot_be_changed_is_named():
    text = "import lib\ngetattr(lib, 'tree_map')\n"
    edited = edit(text, MOVED.but(uses=read_texts({"app.py": text}).uses[1:]))
    assert (edited.text, [skipped.name for skipped in edited.skipped]) == (text, ["app.py:2"])


def test_a_file_that_does_not_parse_is_named():
    edited = edit("import lib\nprint lib.tree_map\n", MOVED)
    assert [(skipped.kind, skipped.name) for skipped in edited.skipped] == [("file", "app.py")]


PARAMETERS = [Parameter(name="x"), Parameter(name="min", literal="None"), Parameter(name="max", literal="None")]
KEYWORDS = {"x": 0, "a_min": 1, "a_max": 2}
BY_POSITION = [
    PassByPosition(name="lib:clip", old=old, parameters=PARAMETERS[: KEYWORDS[old] + 1], keywords=KEYWORDS)
    for old in ("a_min", "a_max")
]
RENAME = [RenameKeyword(name="lib:clip", old="a_min", new="min")]
DROP = [DropKeyword(name="lib:clip", old="fast")]
ADD = [AddKeyword(name="lib:clip", keyword="wrt", value=NewName(lookup="lib:Param"), position=2)]


@pytest.mark.parametrize(
    ("edits", "before", "after"),
    [
        (RENAME, "clip(x, a_min = f(a_min=0))", "clip(x, min = f(a_min=0))"),
        (RENAME, "functools.partial(lib.clip, a_min=0)", "functools.partial(lib.clip, min=0)"),
        (BY_POSITION, "clip(x, a_min=(0), a_max=1, out=o)", "clip(x, (0), 1, out=o)"),
        (BY_POSITION, "clip(x=x,\n  a_max=1)", "clip(x,\n  None, 1)"),
        (BY_POSITION, "clip(x, out=o, a_max=clip(y, a_min=2), a_min=0)", "clip(x, 0, clip(y, 2), out=o)"),
        (DROP, "clip(x, fast=True)", "clip(x)"),
        (DROP, "clip(fast=(1), y=2)", "clip(y=2)"),
        (DROP, "clip(\n  x,\n  fast=True,\n)", "clip(\n  x,\n)"),
        (ADD, "clip(x), clip(), clip(x, y, z), clip(wrt=1)", "clip(x, wrt=lib.Param), clip(wrt=lib.Param), clip(x, y, z), clip(wrt=1)"),
        (ADD, "clip(\n  x,  # why\n)", "clip(\n  x,  # why\n  wrt=lib.Param,\n)"),
        ([RenameAttribute(old="items2", new="items", places=[line(3)])], "t.items2()\nu.items2()", "t.items()\nu.items2()"),
        ([WrapValue(function=NewName(lookup="lib:List"), attribute="a", classes=["A"])], "class A:\n  s.a = [\n  1]\n  s.b = []\nt.a = []", "class A:\n  s.a = lib.List([\n  1])\n  s.b = []\nt.a = []"),
        ([DropOption(module="lib", option="gone")], "lib.config.update('gone', 1)\nd.update('gone', lib)", "d.update('gone', lib)"),
        ([DropOption(module="lib", option="gone")], "if x:\n  lib.config.update('gone', lib)", "if x:\n  pass"),
        ([DropFlag(variable="V", flag="gone")], "a = ['--gone --b']\nprint('--gone')\nb = '--gone'\nsetenv(V=' '.join(a))", "a = ['--b']\nprint('--gone')\nb = '--gone'\nsetenv(V=' '.join(a))"),
        ([DropFlag(variable="V", flag="gone")], "e['V'] = '--a --gone=1 --gone_too' + '--gone --b'", "e['V'] = '--a --gone_too' + '--b'"),
        ([DropFlag(variable="V", flag="gone")], "e['V'] = f'{old} --gone=true'", "e['V'] = f'{old}'"),
    ],
)  # fmt: skip
def test_calls_and_statements(edits, before, after):
    imports = "import functools, lib\nfrom lib import clip\n"
    check(f"{imports}{before}\n", f"{imports}{after}\n", *edits)


@pytest.mark.parametrize("call", ["clip(*xs, a_min=0)", "clip(x, a_max=f(), a_min=g())", "clip(x, a_max=1, **more)"])
def test_a_call_whose_arguments_could_get_mixed_up_is_left(call):
    edited = edit(f"from lib import clip\n{call}\n", *BY_POSITION)
    assert edited.text.endswith(f"{call}\n")
    assert [skipped.name for skipped in edited.skipped] == ["app.py:2"]


def test_places_are_lines_of_the_new_text():
    edited = edit("import lib\n\ndef f():\n    return lib.core.Prim(\n        lib.tree_map)\n", FALLBACK, MOVED)
    lines = edited.text.split("\n")
    assert [(lines[use.place.line - 1].strip(), use.change) for use in edited.changed] == [
        ("return Prim(", "lib.core.Prim → lib.extend.Prim"),
        ("lib.tree.map)", "lib.tree_map → lib.tree.map"),
    ]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("is_ascii", [False, True])
@pytest.mark.parametrize("as_lines", [False, True])
def test_only_a_notebooks_code_changes(indent, is_ascii, as_lines):
    def notebook(*sources):
        kinds = ["markdown", "code", "code", "code"]
        cells = [
            {"cell_type": kind, "outputs": ["lib.core.Prim"], "source": source.splitlines(True) if as_lines else source}
            for kind, source in zip(kinds, ["lib.core.Prim", *sources, "%%bash\nlib.core.Prim"], strict=True)
        ]
        return json.dumps({"cells": cells, "nbformat": 4}, indent=indent, ensure_ascii=is_ascii)

    before = notebook("!pip install lib\nimport lib", '"é😀\\"", lib.core.Prim\n%timeit lib.core.Prim(lib)')
    after = notebook(
        "!pip install lib\nimport lib\nimport lib.extend.core",
        '"é😀\\"", lib.extend.core.Prim\n%timeit lib.extend.core.Prim(lib)',
    )
    edited = edit(before, FAR, file="a.ipynb")
    if indent or not as_lines:
        assert edited.text == after
    assert json.loads(edited.text) == json.loads(after)
    assert [(use.place.cell, use.place.line) for use in edited.changed] == [(3, 1), (3, 2)]


# In each piece, `@@` stands for a real use. Every other mention of the name only looks like one.
PIECES = [
    "@@(f, x)  # lib.tree_map",
    "y = ( @@ ,'é😀 lib.tree_map' ,@@)",
    '"""lib.tree_map\n"""',
    "def f(lib):\n\treturn lib.tree_map",
    "def g(a: @@ = @@):\n  return [@@ for _ in a]",
    "class C:\n   tree_map = @@\n\n\n   def m(self): return self.tree_map",
    "z = 1 + \\\n      @@.attribute;w=2",
    "f'{@@!r} lib.tree_map'",
    "try :\n  @@\nexcept  E:\n  other.lib.tree_map",
    "\x0c",
    "   ",
]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    pieces=st.lists(st.sampled_from(PIECES), max_size=6),
    newline=st.sampled_from(["\n", "\r\n"]),
    start=st.sampled_from(["", "\ufeff", "#!/bin/python\n"]),
    end=st.sampled_from(["", "\n", "\n\n"]),
    is_far=st.booleans(),
)
def test_nothing_else_changes(pieces, newline, start, end, is_far):
    template = (start + "\n".join(["import lib  # why", "lib.x", *pieces]) + end).replace("\n", newline)
    edited = edit(template.replace("@@", "lib.tree_map"), replace("lib:tree_map", "lib.tree:map", is_far))
    if is_far and "@@" in template:
        template = template.replace("# why", f"# why{newline}import lib.tree")
    assert (edited.text, edited.skipped) == (template.replace("@@", "lib.tree.map"), [])
    ast.parse(edited.text.encode())
