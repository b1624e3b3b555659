"""Reads the replacement that a release names in an error or in a deprecation warning."""

import re

_CUE = re.compile(
    r"\b(?:use|using|prefer|in favou?r of|replaced? (?:\w+ )?(?:by|with)|(?:renamed|moved) (?:to|into)|superseded by"
    r"|(?:available|found) (?:as|at|in|from))\b",
    re.IGNORECASE,
)
# These often lead to a module, and not to the name itself, so only a release can tell what they offer.
_WIDER_CUE = re.compile(rf"{_CUE.pattern}|\bimport(?:ed)? (?:\S+ )?from\b|(?<=\. )import\b", re.IGNORECASE)
_URL = re.compile(r"\w+://\S+")
_NAME = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*"
_FIRST_NAME = re.compile(
    rf"""\s*:?\s*(?:(?:the|new|public|builtin|standard|function|class|module|API|of)\s+(?!instead))*
    (?P<quote>[`'"]*)\.?(?P<name>{_NAME})(?P<call>\([^)]*\))?[`'"]*(?P<end>\s+instead|\s*[.;]?\s*$)?""",
    re.VERBOSE,
)
_IMPORT = re.compile(rf"\bfrom ({_NAME}) import (\w+)")
_ALIAS = re.compile(rf"""\balias (?:for|of)(?: the builtin)? [`'"]*({_NAME})""")
_QUOTED_WORD = re.compile(r"""[`'"](\w+)[`'"]""")


def replacement_in(message: str, name: str) -> str | None:
    """Returns what a message says to use in place of a dotted name or a keyword, if it names one thing.

    "jax.tree_map is deprecated: use jax.tree.map (jax v0.4.25 or newer)" gives `jax.tree.map`.
    """
    message = _URL.sub("", message)
    function, _, keyword = name.removesuffix("=)").partition("(")
    for cue in _CUE.finditer(message):
        complaint, remedy = message[: cue.start()], message[cue.end() :]
        found = _keyword_in(complaint, remedy, keyword) if keyword else _name_in(complaint, remedy, name)
        if found and found not in (name, keyword):
            return f"{function}({found}=)" if keyword and found.isidentifier() else found
    return None


def names_offered_in(message: str) -> list[str]:
    """Returns every name that follows a word such as "use" in a message, in order. Some may be only words."""
    message = _URL.sub("", message)
    names: list[str | None] = [*_ALIAS.findall(message)]
    for cue in _WIDER_CUE.finditer(message):
        remedy = re.split(r"\.\s|\binstead of\b", message[cue.end() :])[0]
        quoted = re.findall(r"""[`'"]([A-Za-z_][\w-]*)[`'"]""", remedy)
        names += [] if quoted and "-" in quoted[0] else [_first_name(remedy)]
        names += [name for name in re.findall(_NAME, remedy) if "." in name]
        names += [name.replace("-", "_") for name in quoted]
    names += [f"{module}.{name}" for module, name in _IMPORT.findall(message)]
    return list(dict.fromkeys(filter(None, names)))


def is_offered_alone(message: str, name: str) -> bool:
    """Whether a message offers a name as it is, and not inside an expression or with more to do."""
    before = r"(?:^|[\s:])[`'\"]*-?\.?(?:from [\w.]+ import )?"
    harmless = r"\(|(?:instead|or|for|by itself|directly|and will|package|namespace|(?:sub)?module)\b"
    after = rf"(?:\((?:\.\.\.)?\))?[`'\"]*(?:\s*$|[.,;](?:\s|$)|\s+(?:{harmless}))"
    spellings = (re.escape(name).replace("_", "[_-]"), re.escape(" import ".join(name.rsplit(".", 1))))
    return any(re.search(before + spelling + after, _URL.sub("", message)) for spelling in spellings)


def _first_name(remedy: str) -> str | None:
    """Returns the name with which a remedy starts, unless that is only a word of English."""
    if imported := _IMPORT.match(remedy.lstrip(" :`'\"")):
        return f"{imported[1]}.{imported[2]}"
    match = _FIRST_NAME.match(remedy)
    if match is None:
        return None
    is_code = any(sign in match["name"] for sign in "._") or match["quote"] or match["call"]
    return match["name"] if is_code or (match["end"] is not None and match["name"] not in ("it", "this")) else None


def _name_in(complaint: str, remedy: str, name: str) -> str | None:
    found = _first_name(remedy)
    top, _, rest = name.partition(".")
    # A message that calls numpy.Inf `np.Inf` means numpy.inf by `np.inf`.
    alias = re.search(rf"(?<![\w.])(\w+)\.{re.escape(rest)}\b", complaint) if rest else None
    if found and alias and found.startswith(f"{alias[1]}."):
        return top + found.removeprefix(alias[1])
    return found


def _keyword_in(complaint: str, remedy: str, keyword: str) -> str | None:
    """Pairs the keywords of a message such as "'a_min' and 'a_max' are deprecated. Use 'min' and 'max'"."""
    old, new = _QUOTED_WORD.findall(complaint), _QUOTED_WORD.findall(remedy)
    if len(old) > 1:
        return new[old.index(keyword)] if keyword in old and len(old) == len(new) else None
    return _first_name(remedy)
