"""`jaxwatch bisect` with environment files as its ends."""

import pytest

from jaxwatch_cli.arguments import end_from
from jaxwatch_core.model.base import UsageError
from support.workspace import BAD, GOOD, USES_LIB, releases_blamed

FILES = ("--good", "good.txt", "--bad", "bad.txt")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("god.txt", "there is no file 'god.txt'. Did you mean 'good.txt'\\?"),
        (".", "takes name==version, a date as YYYY-MM-DD or a file"),
        ("lib=1.0", "takes name==version, a date as YYYY-MM-DD or a file"),
        ("https://me:hunter2@example.invalid/good.txt", r"not the URL https://\*\*\*@"),
    ],
)
def test_a_mistyped_file_is_told_from_a_mistyped_pin(tmp_path, monkeypatch, value, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good.txt").write_text("lib==1.0")
    with pytest.raises(UsageError, match=message):
        end_from("--good", [value])


def test_two_freezes_lead_to_the_release_with_only_what_the_source_needs(jaxwatch, index):
    index.add_series("dep", ["", "", ""])
    index.add_series("lib", [GOOD, GOOD, BAD, BAD], requires=["dep>=1.1"])
    index.add_series("unused", ["", ""])
    index.add_series("fast", ["", "", ""])
    others = "nvidia-cublas-cu12==12.1 python-apt==2.4.0+ubuntu3 mine@https://me:hunter2secret@example.invalid/mine.zip"
    check = "import fast, dep\nassert (fast.__version__, dep.__version__) == ('1.0', '1.0')\n"
    good, bad = (f"lib==1.{minor} unused==1.{minor} dep==1.0 fast==1.0+cuda12 {others}".split() for minor in (0, 3))
    jaxwatch.write({"app/test_it.py": check + USES_LIB, "good.txt": "\n".join(good)})
    (jaxwatch.folder / "bad.txt").write_text("\r\n".join(["PS C:\\> pip freeze", *bad]), encoding="utf-16")

    done = jaxwatch.bisect(*FILES)

    assert releases_blamed(done.json) == [("lib", "1.1", "1.2")]
    assert done.json["culprits"][0]["changes"] == [{"package": "lib", "before": "1.1", "after": "1.2"}]
    assert done.json["differences"] == [{"package": "lib", "before": "1.0", "after": "1.3"}]
    assert {probe["label"] for probe in done.json["probes"][:2]} == {"good end (good.txt)", "bad end (bad.txt)"}
    bad = done.json["files"][1]
    assert bad["installed"] == {"lib": "1.3", "dep": "1.0", "fast": "1.0"}
    assert bad["left_out"] == ["python-apt", "unused"]
    assert bad["set_aside"] == {"nvidia-cublas-cu12": "for an accelerator", "mine": "from a URL"}
    assert "pytest" in bad["added"]
    assert "fast 1.0+cuda12 is not on the index, and 1.0 was tested in its place." in bad["notes"]
    assert "Installed as listed, though other packages ask for another version: dep 1.0." in bad["notes"]
    assert "hunter2secret" not in done.out + done.err


def culprits_of_script(jaxwatch, code, files):
    """Searches a script between two files. In their text, a space stands for a line break."""
    jaxwatch.write({"app/it.py": code} | {name: text.replace(" ", "\n") for name, text in files.items()})
    return releases_blamed(jaxwatch("bisect", "app/it.py", "--json", *FILES).json)


@pytest.mark.slow
def test_uv_installs_a_jaxlib_that_jax_and_the_requirements_rule_out(jaxwatch, index):
    index.add_series("jaxlib", [""] * 4)
    for minor in range(3):
        code = "import jaxlib\nassert jaxlib.__version__ <= __version__"
        requires = [f"jaxlib==1.{minor}; extra == 'cpu'"]
        index.add("jax", f"1.{minor}", code, uploaded=f"2020-{minor + 1:02}-01", requires=requires, extras=["cpu"])
    files = {"good.txt": "jax==1.0 jaxlib==1.0", "bad.txt": "jax==1.1 jaxlib==1.3", "app/requirements.txt": "jax==1.0"}
    assert culprits_of_script(jaxwatch, "import jax", files) == [("jaxlib", "1.1", "1.2")]


@pytest.mark.slow
def test_the_rest_of_a_file_is_installed_without_the_packages_of_other_platforms(jaxwatch, index):
    index.add("lib", "1.0", f"try:\n    from plugin import value\nexcept ImportError:\n    {GOOD}")
    index.add("plugin", "1.0", BAD)
    index.add("win", "1.0", tag="py3-none-win_amd64")
    files = {"good.txt": "lib==1.0", "bad.txt": "lib==1.0 plugin==1.0 win==1.0"}
    assert culprits_of_script(jaxwatch, "import lib\nassert lib.value() == 1", files) == [("plugin", None, "1.0")]
