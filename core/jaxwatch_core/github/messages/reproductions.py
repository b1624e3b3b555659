"""The commands that reproduce a failure with no server, in Markdown."""

from jaxwatch_core.github.markdown import code, code_block
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.reproduction import Reproduction
from jaxwatch_core.reports.culprit_card import reproductions_of

_MOST_BYTES = 10_000  # so that a few of them leave room for the rest of a message


def reproduction_lines(title: str, reproduction: Reproduction | None) -> list[str]:
    """Returns a folded block with the commands, or nothing if there are none to show. `title` is not escaped."""
    if reproduction is None or len(reproduction.commands.encode()) > _MOST_BYTES:
        return []
    parts = [
        f"<details><summary>{title}</summary>",
        f"Paste this into bash or zsh, {reproduction.place}. It needs git and uv, and works in a temporary folder.",
        *(f"Note: {code(caveat, 1000)}" for caveat in reproduction.caveats),
        code_block(f"{reproduction.commands}\n", "sh"),
        "</details>",
    ]
    # As one line of a `document`, which then keeps all of the block or none.
    return ["", "\n\n".join(parts), ""]


def culprit_reproduction_lines(culprit: Culprit) -> list[str]:
    """Returns a folded block for each side of a culprit."""
    return [line for title, side in reproductions_of(culprit) for line in reproduction_lines(title, side)]
