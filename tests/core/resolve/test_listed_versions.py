"""Which release stands for a line of an environment file, and what is said about it."""

from datetime import UTC, datetime

import pytest

from jaxwatch_core.environment_files.read import read_environment_file
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.resolve.listed_versions import ListedVersions

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def release(version, year, **fields):
    return Release(version=version, uploaded=datetime(year, 1, 1, tzinfo=UTC), wheel_tags=("py3-none",)).but(**fields)


INDEX = {
    "lib": [release("1.0", 2020), release("2.0", 2022), release("3.0", 2024, requires_python=">=3.12")],
    "dep": [release("1.0", 2019), release("2.0", 2023)],
    "huge": [release("1.0", 2020, size=900_000_000)],
    "unbuilt": [release("1.0", 2020, wheel_tags=(), has_sdist=True)],
}


def listed(text):
    file = read_environment_file("it", f"other==1\n{text}")
    versions = ListedVersions(file, {}, "3.11", lambda name: INDEX.get(name, []), lambda names: None, ignored=["other"])
    versions.look_up(file.names)
    return versions


@pytest.mark.parametrize(
    ("line", "version", "note"),
    [
        ("lib==1", "1.0", None),
        ("lib==1.0+cuda12", "1.0", "lib 1.0+cuda12 is not on the index, and 1.0 was tested in its place."),
        ("lib==2.1.dev20230101", "2.0", "lib 2.1.dev20230101 is not on the index, and 2.0 was tested in its place."),
        ("lib @ file:///b/lib_1620240208055/work", "1.0", "the newest at the time of each build was tested: lib 1.0."),
        ("lib @ file:///me/lib-1.0.tar.gz", "1.0", "It has lib 1.0 from a local path. The index's 1.0 was tested"),
        ("lib @ git+https://example.invalid/lib", None, "It has lib from a URL. The index's 2.0 was tested"),
        ("lib<3", None, "It does not pin lib, and 2.0 was tested."),
    ],
)
def test_any_release_other_than_the_listed_one_gets_a_note(line, version, note):
    versions = listed(line)
    assert versions.versions.get("lib") == version
    notes = versions.notes({"lib": version or "2.0"}, needed=[])
    assert [note in written for written in notes] == ([True] if note else [])


def test_a_release_for_another_python_is_refused_and_not_replaced():
    with pytest.raises(Uninstallable, match=r"it has lib 3\.0, which needs Python >=3\.12"):
        listed("lib==3.0").refuse_other_pythons(["lib"])


def test_only_small_wheels_as_listed_are_cheap():
    versions = listed("lib==1.0\ndep==1.5\nhuge==1.0\nunbuilt==1.0\nprivate==1.0")
    assert [name for name in (*INDEX, "private") if versions.is_cheap(name)] == ["lib"]
    assert versions.notes({}, needed=["private"]) == ["private 1.0 is not on the index, and was set aside."]


def test_the_date_is_the_last_at_which_all_were_newest_or_else_that_of_the_last_upload():
    versions = listed("")
    assert versions.date({"lib": "2.0", "dep": "1.0"}, NOW) == datetime(2022, 12, 31, 23, 59, 59, tzinfo=UTC)
    assert versions.date({"lib": "1.0", "dep": "2.0"}, NOW) == datetime(2023, 1, 1, tzinfo=UTC)
