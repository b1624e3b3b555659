"""Reads the packages that pip or uv says it has installed, as the log of a CI job or a notebook's output has them."""

import re

from jaxwatch_core.environment_files import pip
from jaxwatch_core.model.environment_file import ListedPackage

_TIME_STAMP = r"(?:\S{0,11}\d\d:\d\d:\d\d\S{0,14} )?"
_BY_PIP = re.compile(r"Successfully installed (.+)")
_ALREADY_THERE = re.compile(rf"Requirement already satisfied: ({pip.NAME})(?![\w.-]).{{0,1000}} \((\d[^\s()]*)\)\s*$")
_BY_UV = re.compile(rf"{_TIME_STAMP}\s*\+ ({pip.NAME})==(\d\S*)(?: \(.*\))?")


def read_install_log(text: str) -> list[ListedPackage]:
    """Returns what the installs in a log left behind. A later install of a package replaces an earlier one."""
    versions: dict[str, str] = {}
    for line in text.splitlines():
        if by_pip := _BY_PIP.search(line):
            versions.update(re.findall(rf"(?<!\S)({pip.NAME})-(\d[^\s-]*)(?!\S)", by_pip[1].replace("`", "")))
        elif found := _ALREADY_THERE.search(line) or _BY_UV.fullmatch(line.rstrip()):
            versions[found[1]] = found[2]
    by_name = {package.name: package for package in map(pip.released, versions, versions.values())}
    return list(by_name.values())
