"""What a container leaves in an attempt's folder cannot lead the worker out of it."""

import os

import pytest

from jaxwatch_worker.executors.mounted_folder import prepare_for_container, sanitize_folder


@pytest.mark.parametrize(
    ("target", "stays"),
    [
        ("python3", True),
        ("../../source/a.py", True),
        ("{folder}/source/a.py", True),
        ("../../../token", False),
        ("{folder}/../token", False),
        ("{folder}-other/token", False),
        ("/usr/bin/python3", False),
        ("top/../token", False),  # inside by its spelling, but `top` is a link
    ],
)
def test_a_link_that_may_lead_outside_exists_only_for_containers(tmp_path, target, stays):
    folder = tmp_path / "work"
    link, target = folder / "env/bin/python", target.format(folder=folder)
    link.parent.mkdir(parents=True)
    link.with_name("top").symlink_to("../..")
    link.symlink_to(target)
    removed = sanitize_folder(folder)
    assert link.is_symlink() == stays
    prepare_for_container(folder, (os.getuid(), os.getgid()), removed)
    assert str(link.readlink()) == target
