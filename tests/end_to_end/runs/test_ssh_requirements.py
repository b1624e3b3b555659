"""A `git+ssh` requirement is fetched with the worker's SSH agent, which the tests do not get."""

from urllib.parse import quote

import pytest

from support.workspace import GitRepository, pyproject

# Stands in for ssh: it runs git's remote command here, if it was given the agent.
SSH = '#!/bin/sh\ntest "$SSH_AUTH_SOCK" = "{agent}" || exit 255\nfor last; do :; done\nexec sh -c "$last"\n'
TEST = "import os, lib\ndef test_has_no_agent():\n    assert 'SSH_AUTH_SOCK' not in os.environ\n"


@pytest.mark.slow
def test_only_the_installer_gets_the_agent(jaxwatch):
    library, agent = GitRepository(jaxwatch.folder / "library"), str(jaxwatch.folder / "agent")
    library.commit("Start", {"pyproject.toml": pyproject("lib"), "lib.py": "__version__ = '1'\n"})
    jaxwatch.write({"app/test_lib.py": TEST, "bin/ssh": SSH.format(agent=agent)})
    (jaxwatch.folder / "bin/ssh").chmod(0o755)
    jaxwatch.matrix(f"requirements: 'lib @ git+ssh://git@git.example.invalid{quote(str(library.folder))}@main'")
    path = f"{jaxwatch.folder / 'bin'}:{jaxwatch.variables['PATH']}"
    (cell,) = jaxwatch.run(SSH_AUTH_SOCK=agent, PATH=path).json["cells"]
    assert cell["status"] == "passed", cell["reason"]
