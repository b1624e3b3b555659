"""`jaxwatch bisect` with environment files as its ends."""

import pytest

from support.workspace import BAD, GOOD, USES_LIB, releases_blamed

FILES = ("--good", "good.txt", "--bad", "bad.txt")
# Like the real ones, a jax before 1.3 does not require jaxlib, and refuses a newer one or one that is too old.
JAX = """
import jaxlib
if not int(__version__[2]) - 1 <= int(jaxlib.__version__[2]) <= int(__version__[2]):
    raise RuntimeError("mismatch")
"""


def freezes(jaxwatch, good, bad, test=USES_LIB):
    jaxwatch.write({"app/test_it.py": test, "good.txt": "\n".join(good.split()), "bad.txt": "\n".join(bad.split())})


def test_two_freezes_lead_to_the_release_with_only_what_the_source_needs(jaxwatch, index):
    index.add_series("dep", ["", "", ""])
    index.add_series("lib", [GOOD, GOOD, BAD, BAD], requires=["dep>=1.1"])
    index.add_series("unused", ["", ""])
    index.add_series("fast", ["", "", ""])
    others = "nvidia-cublas-cu12==12.1 python-apt==2.4.0+ubuntu3 mine@https://me:hunter2secret@example.invalid/mine.zip"
    freezes(
        jaxwatch,
        f"lib==1.0 dep==1.0 fast==1.0+cuda12 unused==1.0 {others}",
        f"lib==1.3 dep==1.0 fast==1.0+cuda12 unused==1.1 {others}",
        f"import fast, dep\nassert (fast.__version__, dep.__version__) == ('1.0', '1.0')\n{USES_LIB}",
    )
    text = (jaxwatch.folder / "bad.txt").read_text()
    (jaxwatch.folder / "bad.txt").write_text(f"PS C:\\> pip freeze\n{text}\n", encoding="utf-16", newline="\r\n")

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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bad", "culprit"),
    [
        ("jax==1.0 jaxlib==1.3", ("jaxlib", "1.0", "1.1")),
        ("jax==1.4 jaxlib==1.0", ("jax", "1.1", "1.2")),
        ("jax==1.2 jaxlib==1.4", ("jaxlib", "1.2", "1.3")),
    ],
)
def test_a_mismatch_of_jax_and_jaxlib_is_blamed_on_the_one_that_moved(jaxwatch, index, bad, culprit):
    index.add_series("jaxlib", [""] * 5)
    for minor in range(5):
        requires = [f"jaxlib==1.{minor}; extra == 'cpu'", *([f"jaxlib>=1.{minor - 1},<=1.{minor}"] * (minor > 2))]
        index.add("jax", f"1.{minor}", JAX, uploaded=f"2020-{minor + 1:02}-01", requires=requires, extras=["cpu"])
    freezes(jaxwatch, "jax==1.0 jaxlib==1.0", bad, "import jax\ndef test_it(): pass")
    jaxwatch.write({"app/requirements.txt": "jax==1.0\njaxlib\n"})

    assert releases_blamed(jaxwatch.bisect(*FILES).json) == [culprit]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("good", "bad", "culprit"),
    [
        ("lib==1.0 helper==1.0 other==1.0", "lib==1.1 helper==1.0 other==1.1 plugin==1.2", ("plugin", None, "1.2")),
        ("lib==1.0 helper==1.0 plugin==1.0 other==1.0", "lib==1.1 helper==1.0 plugin==1.2", ("plugin", "1.0", "1.1")),
        ("lib==1.0 helper==1.0", "lib==1.1", ("helper", "1.0", None)),
    ],
)
def test_a_package_that_nothing_requires_or_that_one_file_lacks_can_be_the_culprit(jaxwatch, index, good, bad, culprit):
    lib = "import helper\ntry:\n    from plugin import value\nexcept ImportError:\n    " + GOOD
    index.add_series("lib", [lib, lib], requires=["helper"])
    index.add_series("helper", [""])
    index.add_series("other", ["", ""])
    index.add_series("plugin", [GOOD, BAD, BAD])
    index.add("only-windows", "1.0", tag="py3-none-win_amd64")
    freezes(jaxwatch, good, f"{bad} only-windows==1.0")

    assert releases_blamed(jaxwatch.bisect(*FILES).json) == [culprit]


@pytest.mark.slow
@pytest.mark.parametrize(
    "ends",
    [
        ("--good", "good.txt", "--bad", "2020-04-15"),
        ("--bad", "bad.txt"),
        ("--good", "good.txt", "--bad", "good.txt", "--bad", "lib==1.3", "--fixed", "fixed.txt"),
    ],
)
def test_a_file_goes_with_any_other_end(jaxwatch, index, ends):
    index.add_series("lib", [GOOD, GOOD, BAD, BAD, GOOD])
    freezes(jaxwatch, "lib==1.0", "lib==1.3")
    jaxwatch.write({"fixed.txt": "lib==1.4"})

    report = jaxwatch.bisect(*ends).json

    assert releases_blamed(report) == [("lib", "1.1", "1.2")]
    assert report["culprits"][0]["fixed_in"] == "1.4"
