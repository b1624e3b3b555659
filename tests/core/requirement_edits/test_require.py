"""A requirement is written where the project declares it, in that file's style, and nothing else changes."""

import re
import tomllib

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from jaxwatch_core.model.script import Script
from jaxwatch_core.requirement_edits.merge import admits, merged_bounds
from jaxwatch_core.requirement_edits.project_lists import ProjectLists
from jaxwatch_core.requirement_edits.require import Required, require
from jaxwatch_core.requirement_edits.toml_spans import read_toml
from support.simulator import RECIPE

CHANGE = re.compile("«(.*?)→(.*?)»", re.DOTALL)  # the text before and after
SAVED_AS = {"plain": str, "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n")}


def required(files, requirement="lib>=2", needed_by=(), **recipe):
    project = ProjectLists(files.keys(), files.__getitem__)
    return require(project, RECIPE.but(python="3.12", **recipe), requirement, "2.1", needed_by)


def check(files, *arguments, **recipe):
    for save in SAVED_AS.values():
        before = {path: save(CHANGE.sub(r"\1", text)) for path, text in files.items()}
        after = {path: save(CHANGE.sub(r"\2", text)) for path, text in files.items() if "«" in text}
        result = required(before, *arguments, **recipe)
        assert result.texts == after
        assert {place.partition(":")[0] for place in result.places} >= set(after)
        for path, line in (place.split(":") for place in result.places):
            assert "lib" in (before | after)[path].split("\n")[int(line) - 1].lower()


@pytest.mark.parametrize(
    ("written", "wanted", "admitting", "merged"),
    [
        ("", ">=2", "2", ">=2"),
        (">=1,<3", ">=2", "2", ">=2,<3"),
        (">=1, <2", ">=2", "2", ">=2"),
        (">= 1, != 1.5, != 2.5, < 3", ">=2", "2", ">= 2, != 2.5, < 3"),
        (">=2.5", ">=2", "2.5", ">=2.5"),
        (">=2.5", ">=2", "2", ">=2"),
        (">=1,<3", "!=2.0", "2.1", ">=1,!=2.0,<3"),
        ("<2", "!=2.0", "1.9", "<2"),
        (">=1,<=2.0", "!=2.0", "2.1", ">=1,!=2.0"),
        (">=1,!=2.5,<3", "<2", "1.9", ">=1,<2"),
        ("==0.13.0", ">=0.14.0", "0.14.1", "==0.14.1"),
        ("==1.0", "<2", "1.0", "==1.0"),
        ("1.0", ">=2", "2.1", "2.1"),
        ("~=1.2", ">=1.4", "1.4", "~=1.4"),
        ("~=1.2", ">=1.4.1", "1.4.1", ">=1.4.1,<2"),
        ("~=1.2.0", "!=1.3.0", "1.3.1", ">=1.2.0,!=1.3.0"),
        ("==1.*", "<1.5", "1.4", ">=1,<1.5"),
        ("^1.2", ">=1.4.1", "1.4.1", "^1.4.1"),
        ("^0.13.0", ">=0.14.0", "0.14.0", ">=0.14.0"),
        ("^1.2", "!=1.4", "1.5", "^1.2,!=1.4"),
        ("~1.2", "<1.2.5", "1.2.4", ">=1.2,<1.2.5"),
        (">=1 <3", ">=2", "2", ">=2,<3"),
        ("*", "<2", "1", "<2"),
        (">=1,<2", "", "2", ">=1"),
        (">=1,!=1.5", ">=1.2", "1.6", ">=1.2,!=1.5"),
    ],
)
def test_bounds_merge(written, wanted, admitting, merged):
    assert merged_bounds(written, SpecifierSet(wanted), admitting) == merged


VERSIONS = [f"{major}.{minor}.{patch}" for major in range(3) for minor in range(3) for patch in range(2)]


def clauses(*operators):
    return st.builds(str.__add__, st.sampled_from(operators), st.sampled_from([*VERSIONS, "0.1", "1.1"]))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(clauses(">=", ">", "<", "<=", "!=", "~=", "^", "~"), max_size=3),
    clauses(">=", "!=", "<"),
    st.sampled_from(VERSIONS),
)
def test_merged_bounds_allow_the_version_and_keep_out_all_that_they_can(written, wanted, admitting):
    assume(admits(wanted, admitting))
    merged = merged_bounds(",".join(written), SpecifierSet(wanted), admitting)
    assert admits(merged, admitting)
    kept = ",".join([wanted, *(clause for clause in written if admits(clause, admitting))])
    assert all(admits(kept, version) for version in VERSIONS if admits(merged, version))
    both = ",".join([wanted, *written])
    assert all(admits(merged, version) for version in VERSIONS if admits(both, version))


PROJECT = '[project]\nname = "p"\n'
POETRY = '[tool.poetry.dependencies]\npython = "^3.9"\n'


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("pyproject.toml", PROJECT + 'keywords = ["lib"]\ndependencies = ["lib-x", "lib«→>=2»"]\n'),
        ("pyproject.toml", PROJECT + "dependencies = [\n  # 'lib>=1'\n  'LIB[a] («>=1→>=2») ; os_name!=\"x\"',\n]"),
        (
            "pyproject.toml",
            PROJECT + "dependencies = [\"lib<2; python_version<'3.10'\", \"lib«>=1→>=2»; python_version>='3.10'\"]",
        ),
        ("pyproject.toml", PROJECT + 'dependencies = ["a"«→, "lib>=2"»]\n'),
        ("pyproject.toml", PROJECT + 'dependencies = [«→"lib>=2"»]\n'),
        ("pyproject.toml", PROJECT + 'dependencies = [\n«→    "lib>=2",\n»]\n'),
        ("pyproject.toml", PROJECT + "dependencies = [\n\t'a',  # why«→\n\t'lib>=2',»\n]\n"),
        ("pyproject.toml", PROJECT + 'dependencies = [\n  "a"«→,»  # why«→\n  "lib>=2"»\n]\n'),
        ("pyproject.toml", PROJECT + 'dependencies = [\n  "a"«→,\n  "lib>=2"»\n]\n'),
        ("pyproject.toml", PROJECT + 'dependencies = ["a",\n                "b"«→,\n                "lib>=2"»]\n'),
        ("pyproject.toml", PROJECT + '«→dependencies = ["lib>=2"]\n»\n[project.urls]\n'),
        (
            "pyproject.toml",
            PROJECT
            + 'dependencies = ["lib«→>=2»"]\n[project.optional-dependencies]\na = ["lib[a]==«1→2.1»"]\nb = ["lib[b]>=1"]',
        ),
        ("pyproject.toml", POETRY + 'lib = "«^1.2→>=2»"\n'),
        ("pyproject.toml", POETRY + 'Lib = { extras = ["a"], version = "«1.0→2.1»" }  # why\n'),
        (
            "pyproject.toml",
            POETRY
            + 'lib = [\n {version = "<2", python = "<3.10"},\n {version = "«*→>=2»", python = "^3.10"}, # lib\n]',
        ),
        ("pyproject.toml", POETRY + 'a = "*"«→\nlib = ">=2"»\n\n[tool.poetry.group.docs.dependencies]\nb = "*"\n'),
        (
            "setup.cfg",
            "[metadata]\nkeywords =\n  lib\n[options]\ninstall_requires =\n  a\n# c\n  lib«<2→>=2»  # why\nzip_safe = 0\n",
        ),
        ("setup.cfg", "[options]\ninstall_requires =\n\ta«→\n\tlib>=2»\n\n[options.extras_require]\nb = b\n"),
        ("setup.cfg", "[options]\ninstall_requires = a«→\n    lib>=2»\nzip_safe = 0\n"),
        ("setup.cfg", "[options]\ninstall_requires = a; b«→; lib>=2»\n"),
        ("setup.cfg", "[options]«→\ninstall_requires =\n    lib>=2»\nzip_safe = 0\n"),
        ("setup.py", "setup(author='é', keywords=['lib'], install_requires=['lib«→>=2»'])\n"),
        ("setup.py", "BASE = (\n  'a',«→\n  'lib>=2',»\n)\nsetup(install_requires=list(BASE) + more())\n"),
        ("setup.py", "needs = ['a']\nif new:\n  needs.append('lib«>=1→>=2»')\nsetup(**{'install_requires': needs})\n"),
        ("setup.py", 'NEEDS = """\na«→\nlib>=2»\n""".split()\nsetup(install_requires=NEEDS)\n'),
        ("setup.py", "setuptools.setup(\n    name='p',«→\n    install_requires=['lib>=2'],»\n)\n"),
        ("requirements.txt", "lib«==1.0→==2.1»  # why\n# lib==1\nlib-x==1\n"),
        ("setup.py", "setup(install_requires=[('a' '>=1')«→, 'lib>=2'»])"),
        ("requirements.txt", "b\na  # why«→\nlib>=2»"),
        ("requirements.txt", "-e .\na«→\nlib>=2»\n\n"),
    ],
)
def test_one_file_changes_in_its_own_style(path, text):
    check({path: text})


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (
            "pyproject.toml",
            PROJECT
            + 'dynamic = ["dependencies"]\n[tool.setuptools.dynamic]\ndependencies = {file = ["deps/base.txt"]}',
        ),
        ("setup.cfg", "[options]\ninstall_requires = file: deps/base.txt\n"),
        (
            "setup.py",
            "def read(name):\n  return open(join('deps', f'{name}.txt'))\nsetup(install_requires=read('base'), tests_require=read('test'))",
        ),
        (
            "setup.py",
            "a = []\nwith open('deps/test.txt') as f:\n  b = f.read()\nwith open('deps/base.txt') as f:\n  for line in f:\n    a.append(line)\nsetup(install_requires=a)",
        ),
    ],
)
def test_a_file_that_the_build_reads_gets_the_requirement(path, text):
    check({path: text, "deps/base.txt": "a«→\nlib>=2»\n", "deps/test.txt": "pytest\n", "base.txt": "b\n"})


def test_what_the_suite_installs_makes_way_and_other_files_stay():
    files = {
        "pyproject.toml": PROJECT + 'dependencies = ["lib«→!=2.0»"]',
        "ci/test.txt": "-c ../constraints.txt\n-r test.txt\nlib>=1\n",
        "constraints.txt": "lib==«1.9→2.1»\n",
        "requirements-oldest.txt": "lib==1.0\n",
    }
    check(files, "lib!=2.0", requirements=("-r ci/test.txt",))


@pytest.mark.parametrize(
    ("needed_by", "recipe", "runtime", "extra", "group"),
    [
        (["tests/a.py"], {"extras": ("gpu", "test")}, "", "lib", ""),
        (["tests/a.py"], {"works_out_requirements": True}, "", "lib", ""),
        (["p/a_test.py"], {"groups": ("dev",)}, "", "", "lib"),
        (["tests/a.py"], {}, "lib", "", ""),
        (["tests/a.py", "p/a.py"], {"extras": ("test",)}, "lib", "", ""),
        ([], {"extras": ("test",)}, "lib", "", ""),
    ],
)
def test_what_only_tests_need_goes_with_the_tests(needed_by, recipe, runtime, extra, group):
    runtime, extra, group = ('["a"«→, "lib"»]' if added else '["a"]' for added in (runtime, extra, group))
    text = f'dependencies = {runtime}\n[project.optional-dependencies]\ngpu = ["b"]\ntest = {extra}\n[dependency-groups]\ndev = {group}'
    check({"pyproject.toml": PROJECT + text}, "lib", needed_by, **recipe)


def test_a_test_requirement_is_raised_in_place_unless_the_package_itself_needs_it():
    text = PROJECT + 'dependencies = [{}]\n[project.optional-dependencies]\ntest = ["lib{}"]'
    check({"pyproject.toml": text.format("", "«→>=2»")}, extras=("test",))
    check({"pyproject.toml": text.format('«→"lib"»', "")}, "lib", ["p/a.py"], extras=("test",))


@pytest.mark.parametrize(
    "block",
    [
        '# dependencies = [\n#   "a",«→\n#   "lib>=2",»\n# ]\n',
        '#\n# dependencies = ["lib«==1→==2.1»"]\n',
        '«→# dependencies = ["lib>=2"]\n»',
    ],
)
def test_a_script_keeps_its_requirements_in_its_own_block(block):
    files = {"bin/run.py": f"# /// script\n{block}# ///\nimport lib\n", "requirements.txt": "lib==1\n"}
    check(files, script=Script(name="run.py"), run="python run.py", workdir="bin")


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"requirements.txt": "lib==1.0 \\\n    --hash=sha256:00\n"},
        {"requirements.txt": "a==1.0 --hash=sha256:00\n"},
        {"requirements.txt": "lib @ https://example.org/lib.zip\n"},
        {"pyproject.toml": POETRY + 'lib = "^1 || ^3"'},
        {"pyproject.toml": "[project"},
        {"setup.py": "setup(install_requires=[f'lib=={V}'])"},
        {"setup.py": "setup(**arguments)"},
    ],
)
def test_what_cannot_be_written_changes_nothing(files):
    assert required(files) == Required()


def test_positions_in_toml_survive_every_kind_of_value():
    text = """a."b.c" = '''x = ["#]''''\nd = 1979-05-27 07:32:00 # ]\n[[e]]\nf = [[1], {g.h = "\\""}]\n[ i . 'j' ]\nk = \"\"\"\n\\\"\"\"\"\nl = "m" """
    top, parsed = read_toml(text), tomllib.loads(text)
    assert (top.at("a", "b.c").string, top.at("i", "j", "k").string) == (parsed["a"]["b.c"], parsed["i"]["j"]["k"])
    assert text[slice(*top.at("i", "j", "l").span)] == '"m"'
