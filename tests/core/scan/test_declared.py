"""Reading requirements from packaging files that are not run."""

import ast
import tomllib

from jaxwatch_core.scan.reading import declared


def test_setup_py_gives_its_requirements_only_if_they_are_a_plain_list():
    plain = declared.in_setup_py(
        ast.parse("NEEDS = ['jax>=0.4']\nsetup(install_requires=NEEDS, extras_require={'t': ['chex']})")
    )
    assert plain.requires == ["jax>=0.4"]
    assert "chex" in plain.optional
    assert declared.in_setup_py(ast.parse("setup(install_requires=read('requirements.txt'))")).requires is None


def test_setup_cfg_and_metadata_keep_extras_apart():
    found = declared.in_setup_cfg("[options]\ninstall_requires = jax>=0.4\n[options.extras_require]\ntest = chex")
    assert found == (["jax>=0.4"], ["chex"])
    assert declared.in_metadata(["jax", "chex; extra == 'test'"]) == (["jax"], ['chex; extra == "test"'])


def test_poetry_rules_give_their_floors():
    text = '[tool.poetry.dependencies]\npython = "^3.10"\njax = "^0.4.30"\nflax = "*"\nchex = {version = "1", optional = true}'
    assert declared.in_pyproject(tomllib.loads(text)).requires == ["jax>=0.4.30", "flax"]
