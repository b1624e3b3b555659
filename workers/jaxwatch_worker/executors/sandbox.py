"""Runs untrusted code in containers that have no network, and reach the package index only through the worker."""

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
# Starts the forwarder, and then the command. Its arguments are the image's own PATH, followed by the command.
# It looks for a Python on that PATH, since the project can change the one on the command's.
_ENTRYPOINT = f"""
python=$(PATH=$1; for name in python3 python3.{{8..30}}; do command -v "$name" && break; done)
shift
[ -z "$python" ] || "$python" -I -S {_MOUNT}/{_FORWARDER} {PORT} {_MOUNT}/socket
exec "$@"
"""


class SandboxExecutor(ContainerExecutor):
    """A ContainerExecutor whose containers have no network, no passwords and no shared cache.

    A forwarder in each container passes connections from a loopback port to the unix socket of the IndexProxy.
    """

    def __init__(self, policy: ContainerPolicy, image_name: str, folder: Path, proxy: IndexProxy) -> None:
        super().__init__(policy, image_name, folder, cache=folder / "cache")  # which is deleted with the attempt
        self._proxy = proxy
        shutil.copyfile(INJECTED / _FORWARDER, proxy.socket.with_name(_FORWARDER)).chmod(0o644)

    def _variables_of_the_worker(self) -> dict[str, str]:
        """Leaves out the certificate files, which may hold a key as well. The proxy speaks TLS for the container."""
        return {name: value for name, value in variables.portable().items() if name not in variables.CERTIFICATE_FILES}

    def _index_variables(self) -> dict[str, str]:
        """Points any pip or uv that the project's code starts at the proxy, in a build backend as in a script."""
        address = self._proxy.index_address
        index_variables = {"PIP_INDEX_URL": address, "UV_DEFAULT_INDEX": address}
        links = [
            self.share(Path(link)).as_uri() if link.startswith("/") else self._proxy.open_links(link)
            for link in self._proxy.indexes.find_links
        ]
        if links:
            index_variables |= {"PIP_FIND_LINKS": " ".join(links), "UV_FIND_LINKS": ",".join(links)}
        return index_variables

    def options(self, command: Command) -> dict[str, Any]:
        options = super().options(command)
        environment = {name: without_credentials(value) for name, value in options["environment"].items()}
        # Proxy variables are emptied and not left out, since the engine would put back those of the image.
        environment |= {name: "" for name in (*environment, *self._image_variables) if _PROXY_VARIABLE.fullmatch(name)}
        return options | {
            "entrypoint": ["bash", "-c", _ENTRYPOINT, "jaxwatch", self._image_path],
            "command": list(command.argv),
            "environment": environment | self._index_variables(),
            "use_config_proxy": False,  # the proxies in Docker's own configuration may have passwords
            "network_mode": "none",
            "volumes": options["volumes"] | {str(self._proxy.socket.parent): {"bind": _MOUNT, "mode": "ro"}},
        }

    def run(self, command: Command) -> Exit:
        """Runs a command. If it fails while the index is down, this raises Outage: that says nothing about the code."""
        self._proxy.take_outage()  # forgets one from before this command
        exited = super().run(command)
        if exited.code and (outage := self._proxy.take_outage()):
            raise outage
        return exited
