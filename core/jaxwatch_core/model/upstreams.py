"""The repositories of upstream packages, in which a search can go on from a release to a commit."""

import re
from collections.abc import Mapping

from jaxwatch_core.model.base import Model


class Upstream(Model):
    """Where a package's source is, how its releases are tagged, and how a commit of it is built."""

    repo: str
    tag: str | None = None
    subdirectory: str = ""
    build: str | None = None
    patches: tuple[str, ...] = ()

    def tags(self, name: str, version: str) -> list[str]:
        """Returns the tags that a release may have, likeliest first."""
        usual = ["v{version}", "{version}", f"{name}-v{{version}}", f"{name}-{{version}}"]
        return [pattern.replace("{version}", version) for pattern in ([self.tag] if self.tag else usual)]


def web_url(repo: str) -> str | None:
    """Returns the web page of a repository, if it is on a host such as GitHub."""
    hosted = re.fullmatch(r"(?:https://|(?:ssh://)?git@)([^/:]+)[/:](.+?)(?:\.git)?/?", repo)
    return f"https://{hosted[1]}/{hosted[2]}" if hosted else None


def commit_url(repo: str, sha: str) -> str | None:
    """Returns the web page of a commit, if the repository has web pages."""
    page = web_url(repo)
    return f"{page}/commit/{sha}" if page else None


def _github(path: str, subdirectory: str = "") -> Upstream:
    return Upstream(repo=f"https://github.com/{path}", subdirectory=subdirectory)


BUILT_IN: Mapping[str, Upstream] = {
    "jax": _github("jax-ml/jax"),
    "flax": _github("google/flax"),
    "optax": _github("google-deepmind/optax"),
    "chex": _github("google-deepmind/chex"),
    "orbax-checkpoint": _github("google/orbax", "checkpoint"),
    "dm-haiku": _github("google-deepmind/dm-haiku"),
    "distrax": _github("google-deepmind/distrax"),
    "rlax": _github("google-deepmind/rlax"),
    "kfac-jax": _github("google-deepmind/kfac-jax"),
    "jmp": _github("google-deepmind/jmp"),
    "jraph": _github("google-deepmind/jraph"),
    "treescope": _github("google-deepmind/treescope"),
    "etils": _github("google/etils"),
    "jaxopt": _github("google/jaxopt"),
    "equinox": _github("patrick-kidger/equinox"),
    "jaxtyping": _github("patrick-kidger/jaxtyping"),
    "diffrax": _github("patrick-kidger/diffrax"),
    "numpyro": _github("pyro-ppl/numpyro"),
    "blackjax": _github("blackjax-devs/blackjax"),
}

_JAX_BINARIES = re.compile(r"jaxlib|libtpu(-nightly)?|jax-(cuda|rocm)\d*-(plugin|pjrt)")


def release_group(name: str) -> str:
    """Returns the package whose releases this one follows.

    That is jax for jaxlib, libtpu and the plugins, which jax's own metadata ties to it. Any other package follows
    itself.
    """
    return "jax" if _JAX_BINARIES.fullmatch(name) else name


def repository_of(location: str) -> str | None:
    """Returns the `owner/name` in a git URL."""
    found = re.fullmatch(r"(?:[a-z+]+://[^/]*/|[\w.-]+@[\w.-]+:)(?:.*/)?([\w.-]+/[\w.-]+?)(?:\.git)?/?", location)
    return found[1] if found else None
