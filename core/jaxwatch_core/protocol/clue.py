"""A clue: what a failure's message suggests looking for in a package's wheels and commits."""

from jaxwatch_core.model.base import Model


class Clue(Model):
    """Text whose coming or going in a package's files would explain a failure.

    "module 'jax' has no attribute 'tree_map'" gives `Clue(text="tree_map", module="jax", whole_word=True)`.
    """

    text: str = ""  # empty: the module itself
    module: str | None = None  # None: anywhere
    whole_word: bool = False
    in_requirements: bool = False
    is_wording: bool = False  # the text is the message's own wording, which may be older than the breakage
