"""`jaxwatch fix` hands back remedies that it has proved, from the real command."""

import os
import subprocess

import pytest

from support.servers.index import make_wheel
from support.workspace import BAD, GOOD, JAXWATCH, USES_LIB, pyproject, releases_blamed

WARN = "import warnings\ndef __getattr__(name):\n    if name != '{old}': raise AttributeError(name)\n    warnings.warn('lib.{old} is deprecated: use lib.{new}', DeprecationWarning, stacklevel=2)\n    return {new}\n"
OLD = "def old(): return 1\n"
DEPRECATED = "def new(): return 1\n" + WARN.format(old="old", new="new")
REMOVED = "def new(): return 1\n"
APP = "import lib  # lib.old stays in a comment\n\ndef tested():\n    return lib.old()\n\ndef untested():\n    return lib.old()\n"
TEST = "import app\n\ndef test_it():\n    assert app.tested() == 1\n"


def fix(jaxwatch, good, bad, *arguments):
    return jaxwatch("fix", "app", "--good", f"lib=={good}", "--bad", f"lib=={bad}", *arguments)


def kinds(document):
    return [remedy["kind"] for remedy in document["remedies"]]


def write_app(jaxwatch, requires, code=APP, test=TEST):
    jaxwatch.write({"app/pyproject.toml": pyproject(requires=requires), "app/app.py": code, "app/test_app.py": test})


def test_a_rewrite_is_proved_and_written(jaxwatch, index, tmp_path_factory):
    index.add_series("lib", [OLD + "new = old", DEPRECATED, DEPRECATED, REMOVED, REMOVED])
    write_app(jaxwatch, ["lib>=1.0"])
    done = fix(jaxwatch, "1.1", "1.4", "--json", "--write")
    (remedy,) = done.json["remedies"]
    assert (done.code, done.json["verdict"], remedy["kind"]) == (0, "fixed", "rewrite")
    assert releases_blamed(done.json) == [("lib", "1.2", "1.3")]
    assert (jaxwatch.folder / "app/app.py").read_text() == APP.replace("lib.old()", "lib.new()")
    assert [(place["file"], place["line"]) for place in remedy["unreached"]] == [("app.py", 7)]
    assert sorted(check["where"] for check in remedy["proof"]) == [
        "the bad end (lib 1.4)",
        "the first bad release (lib 1.3)",
        "the floor (lib 1.0)",
        "the good end (lib 1.1)",
        "the last good release (lib 1.2)",
    ]
    assert done.json["remedy_executions"] == 5
    subprocess.run(["patch", "-p1", "-R"], input=done.json["diff"], text=True, cwd=jaxwatch.folder / "app", check=True)
    assert (jaxwatch.folder / "app/app.py").read_text() == APP

    script = jaxwatch("repro", remedy["proof"][0]["job"], "--print").out
    variables = jaxwatch.variables | {
        "PATH": f"{JAXWATCH.parent}:{os.environ['PATH']}",
        "TMPDIR": str(tmp_path_factory.mktemp("copies")),
    }
    subprocess.run(["bash", "-ec", script], env=variables, cwd=jaxwatch.folder, check=True)
    assert (jaxwatch.folder / "app/app.py").read_text() == APP


@pytest.mark.slow
def test_a_run_shows_its_culprit_and_then_a_remedy_and_fix_mends_the_next_break_too(jaxwatch, index):
    other = "def other(): return 1\n"
    index.add_series("lib", [DEPRECATED + other, REMOVED + other, REMOVED + other, REMOVED + other.replace("1", "2")])
    write_app(jaxwatch, ["lib"], APP.replace("return lib.old()", "return lib.old() * lib.other()", 1))
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, 1.3]}}")
    before = (jaxwatch.folder / "app/app.py").read_text()
    out = jaxwatch("run", "--remedies").out
    assert out.index("Culprit: lib 1.0 → 1.1") < out.index("Culprit: lib 1.2 → 1.3") < out.index("Partly fixed")
    assert "+    return lib.new() * lib.other()" in out
    (culprit,) = jaxwatch.run().json["culprits"]  # a later run, with the same search
    assert [remedy["kind"] for remedy in culprit["remedies"]] == ["rewrite", "cap"]

    jaxwatch.write({"app/app.py": "# edited since\n" + before})
    done = jaxwatch("fix", "--json")
    assert (done.code, done.json["verdict"], kinds(done.json)) == (1, "partly_fixed", ["rewrite", "cap"])
    assert done.json["requirements"] == ["lib<1.3"]
    assert (jaxwatch.folder / "app/app.py").read_text() == "# edited since\n" + before
    subprocess.run(["git", "apply"], input=done.json["diff"], text=True, cwd=jaxwatch.folder / "app", check=True)
    assert '["lib<1.3"]' in (jaxwatch.folder / "app/pyproject.toml").read_text()


@pytest.mark.slow
def test_a_third_package_is_upgraded_to_its_first_release_that_works(jaxwatch, index):
    index.add_series("lib", [OLD + "new = old", REMOVED])
    uses = "import lib\ndef value(): return lib.{}()"
    index.add_series("third", [uses.format(name) for name in ("old", "old", "old", "new", "new")], requires=["lib"])
    write_app(jaxwatch, ["third==1.0"], "from third import value as tested\n")
    done = fix(jaxwatch, "1.0", "1.1", "--json", "--with", "third<1.1")
    assert (done.json["verdict"], kinds(done.json), done.json["requirements"]) == ("fixed", ["upgrade"], ["third>=1.3"])
    assert '+dependencies = ["third==1.3"]' in done.json["diff"]


@pytest.mark.slow
def test_a_pin_in_a_scripts_block_moves(jaxwatch, index):
    index.add_series("lib", [OLD + "new = old", REMOVED])
    index.add_series("third", [f"from lib import {name}" for name in ("old", "new")], requires=["lib"])
    jaxwatch.write({"app.py": '# /// script\n# dependencies = ["third==1.0"]\n# ///\nimport third\n'})
    done = jaxwatch("fix", "app.py", "--good", "lib==1.0", "--bad", "lib==1.1", "--json")
    assert done.json["verdict"] == "fixed" and '+# dependencies = ["third==1.1"]' in done.json["diff"]


@pytest.mark.slow
def test_a_package_that_is_no_longer_brought_in_is_declared(jaxwatch, index):
    index.add("brought", "1.0", GOOD)
    index.add("lib", "1.0", requires=["brought"], uploaded="2020-01-01")
    index.add("lib", "1.1", uploaded="2020-02-01")
    write_app(jaxwatch, ["lib"], "from brought import value as tested\n")
    done = fix(jaxwatch, "1.0", "1.1", "--json")
    assert (done.json["verdict"], kinds(done.json), done.json["requirements"]) == ("fixed", ["declare"], ["brought"])
    assert '"brought"' in done.json["diff"]


@pytest.mark.slow
def test_a_fixer_gets_what_no_rule_mends_and_may_not_weaken_a_test(jaxwatch, index):
    index.add_series("lib", [GOOD, BAD])
    write_app(jaxwatch, ["lib"], "import lib\ndef tested(): return lib.value()\n")
    jaxwatch.write({"mend.sh": "grep -q 'assert 2 == 1' && sed -i 's/lib.value()/min(lib.value(), 1)/' app.py"})
    done = fix(jaxwatch, "1.0", "1.1", "--json", "--fixer", "sh mend.sh")
    assert (done.code, kinds(done.json)) == (0, ["fixer"])
    for cheat in ("sed -i 's/== 1/>= 1/' test_app.py", "sed -i 's/lib.value()/lib.value() - 1/' app.py"):
        done = fix(jaxwatch, "1.0", "1.1", "--json", "--fixer", cheat)
        assert (done.code, done.json["verdict"], kinds(done.json)) == (1, "not_fixed", ["cap"])
        assert ".py" not in done.json["diff"].replace("pyproject", "")


@pytest.mark.slow
def test_deprecations_are_fixed_before_they_break_and_a_changed_file_is_not_written(jaxwatch, index):
    index.add_series("lib", [OLD + "new = old", DEPRECATED])
    edit = f"open({str(jaxwatch.folder / 'app/app.py')!r}, 'a').write('# saved meanwhile\\n')\n"
    write_app(jaxwatch, ["lib"], test=TEST + edit)
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, 1.1]}}")
    done = jaxwatch("fix", "--json", "--write")
    assert (done.code, done.json["verdict"], kinds(done.json), done.json["written"]) == (3, "fixed", ["rewrite"], [])
    assert "app.py has changed since" in done.err
    assert "lib.new" not in (jaxwatch.folder / "app/app.py").read_text()


@pytest.mark.slow
def test_a_warning_that_only_a_call_gives_names_the_replacement(jaxwatch, index):
    opaque = "import functools, warnings\nold = functools.partial(lambda text: warnings.warn(text, DeprecationWarning, 2) or 1, 'old has been renamed to `new`.')\n"
    index.add_series("lib", [REMOVED + opaque, REMOVED])
    write_app(jaxwatch, ["lib"])
    assert "+    return lib.new()" in fix(jaxwatch, "1.0", "1.1", "--json").json["diff"]


@pytest.mark.slow
def test_a_cap_is_proved_for_tests_that_pass_only_after_their_neighbours(jaxwatch, index):
    index.add_series("lib", [OLD, ""])
    many = "".join(f"def test_{number:02}(): assert app.old() == 1\n" for number in range(30))
    ordered = "seen = []\ndef test_x_always_fails(): seen.append(1); assert False\ndef test_y(): assert seen\n"
    write_app(jaxwatch, ["lib"], "from lib import old\n", f"import app\n{many}{ordered}")
    assert kinds(fix(jaxwatch, "1.0", "1.1", "--json").json) == ["cap"]


@pytest.mark.slow
def test_no_rewrite_is_sought_for_a_suite_that_pytest_cannot_find(jaxwatch, index):
    index.add_series("lib", [OLD + "new = old", DEPRECATED])
    write_app(jaxwatch, ["lib"])
    done = fix(jaxwatch, "1.0", "1.1", "--json", "--", "tset_app.py")
    assert (done.json["verdict"], done.json["remedy_executions"]) == ("not_fixed", 0)
    assert "tset_app.py" in done.json["notes"][0]


@pytest.mark.slow
def test_bisect_excludes_the_releases_between_a_break_and_its_fix(jaxwatch, index):
    index.add_series("lib", [GOOD, BAD, BAD, GOOD])
    jaxwatch.write({"app/test_lib.py": USES_LIB, "app/requirements.txt": "lib>=1.0  # ours\n"})
    document = jaxwatch.bisect("--good", "lib==1.0", "--bad", "lib==1.1", "--remedies").json
    assert [remedy["kind"] for remedy in document["culprits"][0]["remedies"]] == ["exclude"]
    assert "+lib>=1.0,!=1.1,!=1.2  # ours" in document["fix"]["diff"]


@pytest.mark.slow
def test_a_patch_reaches_the_wheel_of_a_published_release(jaxwatch, index):
    index.add_series("lib", [OLD + "new = old", REMOVED])
    index.put("app", *make_wheel("app", "1", {"app/__init__.py": APP}, requires=["lib"]), "2020-01-15")
    files = {"pyproject.toml": pyproject(requires=["lib"]), "src/app/__init__.py": APP, "tests/test_app.py": TEST}
    index.add_sdist("app", "1", files, "2020-01-15")
    done = jaxwatch("fix", "pypi:app==1", "--good", "lib==1.0", "--bad", "lib==1.1", "--json")
    assert (done.json["verdict"], kinds(done.json)) == ("fixed", ["rewrite"])
    assert "+++ b/src/app/__init__.py" in done.json["diff"]


@pytest.mark.slow
def test_a_variable_says_which_release_drops_its_option(jaxwatch, index):
    # Only a submodule registers the option's value.
    sub = "import os, lib\nis_new = lib.config.values['lib_new'] = os.environ.get('LIB_NEW', '{}') == '1'\n"
    for minor, (default, option) in enumerate([(0, "lib_new=0"), (1, "lib_new=1"), (1, "lib_new=1"), (1, "")]):
        config = f"import types\nconfig = types.SimpleNamespace(values={{}}, {option})"
        index.add("lib", f"1.{minor}", config, files={"lib/sub.py": sub.format(default)})
    write_app(jaxwatch, ["lib"], "import lib.sub\ndef tested(): return 1 + lib.sub.is_new\n")
    done = fix(jaxwatch, "1.0", "1.1", "--json")
    assert (done.json["verdict"], done.json["env"], done.json["diff"]) == ("fixed", {"LIB_NEW": "0"}, "")
    assert done.json["remedies"][0]["notes"] == ["lib 1.3 drops the option behind LIB_NEW."]
