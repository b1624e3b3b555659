"""absl's tests, which most of JAX's neighbours write, expect `absltest.main()` to have run."""

import pytest

from support.servers.index import LONG_AGO, repacked

TEST = """
    import pathlib
    from absl.testing import absltest

    class Files(absltest.TestCase):
        def test_its_folder_is_the_attempts_own(self):
            assert pathlib.Path.cwd().parents[1] in pathlib.Path(self.create_tempdir().full_path).parents
"""


@pytest.mark.slow
def test_a_test_may_read_flags(jaxwatch, index):
    index.put("absl-py", *repacked("absl-py"), LONG_AGO)
    jaxwatch.write({"app/test_files.py": TEST})
    jaxwatch.matrix("requirements: absl-py\nparse_absl_flags: true")
    (cell,) = jaxwatch.run("--no-bisect").json["cells"]
    assert cell["status"] == "passed", cell["reason"]
