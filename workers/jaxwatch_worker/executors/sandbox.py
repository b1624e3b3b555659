"""Containers for untrusted code: no network, and a way to the package index through the worker."""

import re
import shutil
from pathlib import Path
from typing import Any

from jaxwatch_core.redaction.credentials import without_credentials
from jaxwatch_worker.executors.base import INJECTED, Command, ContainerPolicy, Exit
from jaxwatch_worker.executors.container import ContainerExecutor
from jaxwatch_worker.executors.index_proxy import PORT, IndexProxy
from jaxwatch_worker.host import variables

_MOUNT = "/run/jaxwatch"
_FORWARDER = "forward_index.py"
_PROXY_VARIABLE = re.compile(r"(\w+_)?(https?|ftp|all|pip)_proxy", re.IGNORECASE)
# Takes the image's own PATH and then the command. The Python on the command's PATH is the project's to change.
_START = f"""
python=$(PATH=$1; for name in python3 python3.{{8..30}}; do command -v "$name" && break; done)
shift
[ -z "$python" ] || "$python" -I -S {_MOUNT}/{_FORWARDER} {PORT} {_MOUNT}/socket
exec "$@"
"""


class SandboxExecutor(ContainerExecutor):
    def __init__(self, policy: ContainerPolicy, name: str, folder: Path, proxy: IndexProxy) -> None:
        super().__init__(policy, name, folder, cache=folder / "cache")  # which goes with the job
        self._proxy = proxy
        shutil.copyfile(INJECTED / _FORWARDER, proxy.socket.with_name(_FORWARDER)).chmod(0o644)

    def _variables_of_the_worker(self) -> dict[str, str]:
        """The proxy speaks TLS in the container's place, and a certificate file may hold a key as well."""
        return {name: value for name, value in variables.portable().items() if name not in variables.CERTIFICATE_FILES}

    def _index_variables(self) -> dict[str, str]:
        """For any pip or uv that the project's code starts, in a build backend as in a script."""
        address = self._proxy.index_address
        found = {"PIP_INDEX_URL": address, "UV_DEFAULT_INDEX": address}
        links = [
            self.share(Path(link)).as_uri() if link.startswith("/") else self._proxy.open_links(link)
            for link in self._proxy.indexes.find_links
        ]
        if links:
            found |= {"PIP_FIND_LINKS": " ".join(links), "UV_FIND_LINKS": ",".join(links)}
        return found

    def options(self, command: Command) -> dict[str, Any]:
        options = super().options(command)
        environment = {name: without_credentials(value) for name, value in options["environment"].items()}
        # Emptied and not left out, since the engine would put back those of the image.
        environment |= {name: "" for name in (*environment, *self._own_variables) if _PROXY_VARIABLE.fullmatch(name)}
        return options | {
            "entrypoint": ["bash", "-c", _START, "jaxwatch", self._path],
            "command": list(command.words),
            "environment": environment | self._index_variables(),
            "use_config_proxy": False,  # the proxies in Docker's own configuration may have passwords
            "network_mode": "none",
            "volumes": options["volumes"] | {str(self._proxy.socket.parent): {"bind": _MOUNT, "mode": "ro"}},
        }

    def run(self, command: Command) -> Exit:
        """Raises Outage if the command failed while the index was down, since that says nothing about the code."""
        self._proxy.take_outage()
        ending = super().run(command)
        if ending.code and (outage := self._proxy.take_outage()):
            raise outage
        return ending
