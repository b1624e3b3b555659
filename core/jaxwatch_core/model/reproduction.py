"""Shell commands that repeat a job with only git and uv."""

from jaxwatch_core.model.base import Model


class Reproduction(Model):
    """Commands to paste into bash or zsh, with what they cannot do as the job did."""

    commands: str
    place: str  # where to run them, such as "in a clone of the repository"
    caveats: tuple[str, ...] = ()  # sentences, which may quote a user's text
