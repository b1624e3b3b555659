"""Requirements files are read as pip reads them."""

import pytest
from packaging.markers import default_environment

from jaxwatch_core.model.requirements import PROJECT_ROOT, Metadata, ProjectRequirements, Uninstallable
from jaxwatch_worker.installer.requirement_files import RequirementsReader

INNER = f"{PROJECT_ROOT}/inner"


@pytest.fixture
def root(tmp_path):
    for folder in ("app/inner", "app/my lib", "app/requirements/wheels", "copy", "sibling"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "app/lib-1.0.tar.gz").touch()
    return tmp_path / "app"


def read(root, content, **options):
    (root / "r.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return RequirementsReader(root, **options).read(["-r r.txt"])


def lines_of(listed):
    needs = ProjectRequirements(
        default_environment(), Metadata(name="app", requires=("kit; extra == 'test'",), extras=("test",))
    )
    needs.add_listed(listed)
    return needs.lines_without_bounds_on(())


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("inner", ["inner"]),
        ("-e inner", [INNER]),
        ("--editable=inner", [INNER]),
        ('-e "./inner"', [INNER]),
        ("-e inner[a,b]", [f"{INNER}[a,b]"]),
        ("inner/", [INNER]),
        ("file:inner", [INNER]),
        ("-e file:./inner#egg=inner", [INNER]),
        ("inner @ file://${PROJECT_ROOT}/inner", [f"inner @ {INNER}"]),
        ("./my lib", [f"{PROJECT_ROOT}/my%20lib"]),
        ("lib-1.0.tar.gz", [f"{PROJECT_ROOT}/lib-1.0.tar.gz"]),
        ('./inner ; python_version >= "3.8"', [INNER]),
        ('./inner;python_version < "3"', []),
        ("-e .[test]", ["kit"]),
        ('.[test] ; python_version < "3"', []),
        ("-e git+https://example.org/x.git@v1#egg=x", ["git+https://example.org/x.git@v1#egg=x"]),
        ("lib\n# from C:\\app\\\nlib<2\n", ["lib", "lib<2"]),
        ("lib==1 \\\r\n\t--hash=sha256:00 \\\r\n    --hash=sha256:11  # why\r\nother", ["lib==1", "other"]),
        ("lib==1\r\n".encode("utf-16"), ["lib==1"]),
        ("lib==1\r\n".encode("utf-8-sig"), ["lib==1"]),
        ("# -*- coding: latin-1 -*-\n# café\nlib".encode("latin-1"), ["lib"]),
        (
            "lib==${VERSION}\nother @ https://example.org/${HOME}.whl",
            ["lib==3", "other @ https://example.org/${HOME}.whl"],
        ),
    ],
)
def test_each_form(root, content, expected):
    assert lines_of(read(root, content, variables={"VERSION": "3"})) == (expected, [])


def test_nested_files_start_from_the_file_and_paths_from_the_root(root):
    (root / "requirements/dev.txt").write_text("--constraint=limits.txt\n-e inner\n-f wheels\n-f absent")
    (root / "requirements/limits.txt").write_text("lib<2")
    listed = read(root, "-rrequirements/dev.txt")
    assert lines_of(listed) == ([INNER], ["lib<2"])
    assert listed.editable == {INNER}
    assert listed.find_links == [f"{PROJECT_ROOT}/requirements/wheels"]


def test_options(root):
    listed = read(root, "--pre\n-i https://a.example\n--extra-index-url https://b.example\n--no-binary x,y\n--no-index")
    assert listed.prereleases
    assert listed.no_index
    assert listed.index == "https://a.example"
    assert listed.extra_indexes == ["https://b.example"]
    assert listed.no_binary == {"x", "y"}


def test_what_lies_beside_a_folder_is_read_from_there(root, tmp_path):
    (copy := tmp_path / "copy/project").mkdir()
    (tmp_path / "common.txt").write_text("lib\n-e ../sibling")
    assert lines_of(read(copy, "-r ../common.txt", origin=root)) == (["lib", (tmp_path / "sibling").as_uri()], [])


@pytest.mark.parametrize(
    "content", ["-r ../common.txt", "-e ../sibling", "-r link.txt", "-r https://example.org/r.txt"]
)
def test_a_fork_reads_nothing_outside_its_source(root, tmp_path, content):
    (tmp_path / "common.txt").write_text("lib")
    (root / "link.txt").symlink_to(tmp_path / "common.txt")
    with pytest.raises(Uninstallable, match="outside the project"):
        read(root, content, trusted=False, fetch=lambda url: b"lib")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("-e absent", "names no file or folder"),
        ("-r absent.txt", "absent.txt cannot be read"),
        ("-r r.txt", "r.txt includes itself"),
        ("--frobnicate", "no such option: --frobnicate"),
        ("lib=1.0", "'lib=1.0' is not a valid requirement"),
        ("./inner ; nonsense", "is not a valid requirement"),
    ],
)
def test_a_mistake_is_named(root, content, message):
    with pytest.raises(Uninstallable, match=message):
        read(root, content)
