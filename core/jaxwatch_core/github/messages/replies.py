"""The short replies to a command: why it started nothing, the help, and that it has finished."""

from collections.abc import Collection

from jaxwatch_core.github.choosing import Asker
from jaxwatch_core.github.commands import CommandMistake
from jaxwatch_core.github.markdown import code, code_list, comma_list, document, link, mention
from jaxwatch_core.matrix.command_settings import CommandSettings
from jaxwatch_core.matrix.model import Admission

_MOST_WORDS = 50


def mistake_reply(mistake: CommandMistake, settings: CommandSettings) -> str:
    sentences = [f"Nothing was started: {code(mistake.word, 100)} {mistake}."]
    if mistake.meant:
        sentences.append(f"Did you mean {code(mistake.meant)}?")
    sentences.append(f"See {code(f'{settings.word} help')}.")
    return " ".join(sentences)


def help_reply(settings: CommandSettings, suites: Collection[str], tags: Collection[str]) -> str:
    """Lists the forms of the command, and then this repository's tags, by group, and its suites."""
    word = settings.word
    bare_command = "runs the default suites"
    if settings.defaults:
        bare_command += f" ({', '.join(map(code, settings.defaults))})"
    usage = {
        word: bare_command,
        f"{word} TAG SUITE …": "runs the suites that match one word of each group below",
        f"{word} jax==0.6.2 flax==latest gpu": "adds pins and accelerators",
        f"{word} retry": "runs the cells that did not pass again",
        f"{word} bisect": "searches for the cause of the failures",
        f"{word} fix": "answers with a tested diff for what upstream releases broke, or deprecated",
        f"{word} cancel": "stops what is running",
    }
    groups: dict[str, list[str]] = {}
    for tag in tags:
        groups.setdefault(settings.group_of(tag.lower()), []).append(code(tag))
    lines = [f"- {code(form)} {effect}" for form, effect in usage.items()]
    lines += ["", "Groups:", ""]
    lines += [f"- {code(group)}: {comma_list(members, _MOST_WORDS)}" for group, members in groups.items()]
    lines.append(f"- `suites`: {code_list(suites, _MOST_WORDS)}")
    return document(lines)


def not_set_up(repository: str, admission: Admission | None) -> str:
    """Says why a repository has no project, and what would give it one."""
    if admission:
        return (
            f"this repository has no {code(admission.config)}. Run `jaxwatch init` in a clone, and push the file that "
            "it writes. A fork's pull request cannot add it."
        )
    return (
        f"{code(repository)} is not set up on this jaxwatch server. Its operator can add it to the server's "
        "matrix.yaml, under `projects` or `admit`."
    )


def result_for(asker: Asker, sha: str, headline: str, url: str | None) -> str:
    """Tells someone that their command has come to its end. `headline` must already be Markdown."""
    return f"{mention(asker.login)} {link(code(asker.command), url)} has finished at {sha[:10]}: {headline}."
