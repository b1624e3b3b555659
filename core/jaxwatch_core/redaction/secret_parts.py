"""Takes a secret apart into what must be hidden, and spells each part as programs print it."""

import base64
import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

SHORTEST_SECRET = 4
_SHORTEST_WORD = 6  # of a part that is ordinary text, and so could be anywhere by chance
_ALPHANUMERIC = re.compile(r"[^\W_]+")
# Such as `password`, `Bearer`, `PRIVATE`, `apiVersion`, `oauth2`, `x509` and `5432`.
_WORD = re.compile(
    r"[A-Za-z][a-z]{0,13}[0-9]{0,2}|[A-Z]{1,11}[0-9]{0,2}|[A-Za-z][a-z]{2,11}[A-Z][a-z]{2,11}|[a-z]?[0-9]{1,5}"
)
_SENSITIVE_NAME = re.compile(r"pass|pwd|secret|key|token|credential|sig|auth$|authorization", re.IGNORECASE)
_URL = re.compile(r"[a-z][a-z0-9+.-]*://\S+")
_FRAME = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]+-----|\[[a-z -]+\]")  # of a PEM key, and of an INI file
_SETTING = re.compile(r"""(?:export |- )?["']?([A-Za-z_][\w.-]*)["']?\s*(?:=(?!=|$)|:\s|:$)\s*(.*)""")
_SEPARATORS = re.compile(r"[,;:|&]")
_BASE64 = re.compile(r"[A-Za-z0-9+/_\s-]{12,}=*")


def has_a_sensitive_name(setting: str) -> bool:
    """Whether the name of a field or a variable, such as API_TOKEN, says that its value is a secret."""
    return bool(_SENSITIVE_NAME.search(setting))


def is_ordinary(text: str) -> bool:
    """Whether a text reads as words, short numbers and punctuation, and not as a key."""
    return all(_WORD.fullmatch(run) or len(set(run)) <= 2 for run in _ALPHANUMERIC.findall(text))


@dataclass
class SecretParts:
    """The parts that a program may hold once it has stripped, split, decoded or parsed some secrets."""

    whole: set[str] = field(default_factory=set)  # hidden only where all of one appears
    confidential: set[str] = field(default_factory=set)  # pieces of these are hidden too

    def add_secret(self, secret: str) -> None:
        secret = secret.strip()
        if len(secret) >= SHORTEST_SECRET:
            self.whole.add(secret)
            self._add_value(secret, is_sensitive=True)

    def _add_value(self, value: str, is_sensitive: bool) -> None:
        """Adds the parts of JSON, of several lines, of a URL or of plain text, and of the same in base64."""
        value = value.strip()
        if (document := _as_json(value)) is not None:
            for name, text in _fields_of(document):
                self._add_field(name, text)
        elif len(lines := value.splitlines()) > 1:
            for line in map(str.strip, lines):
                self._add_line(line, is_sensitive)
        elif _URL.fullmatch(value):
            self._add_url(value)
        elif is_sensitive:
            self._add_confidential(value)
            self._add_items(value)
        else:
            self._add_keys_in(value)
            if len(_ALPHANUMERIC.findall(value)) > 2:  # an account's address, but not `service_account`
                self.whole.add(value)
        if decoded := _base64_text(value):
            self._add_value(decoded, is_sensitive)

    def _add_field(self, name: str, value: str) -> None:
        self._add_value(value, is_sensitive=not name or has_a_sensitive_name(name))

    def _add_line(self, line: str, is_sensitive: bool) -> None:
        if _FRAME.fullmatch(line):
            return
        if (setting := _SETTING.fullmatch(line)) and is_ordinary(setting[1]):
            self._add_field(setting[1], setting[2].strip("\"',"))
        else:
            self._add_value(line, is_sensitive)

    def _add_items(self, line: str) -> None:
        """Adds the items of `user:password`, `first,second`, `Server=db;Password=x` or `login me password x`."""
        items = [item.strip() for item in _SEPARATORS.split(line)]
        if len(items) == 2 and ":" in line:
            self._add_field("user", items.pop(0))
        for item in items:
            if item != line or _SETTING.fullmatch(item):
                self._add_line(item, is_sensitive=True)
        for password in re.findall(r"\b(?:password|Bearer|Basic|[Tt]oken) (\S+)", line):
            self._add_value(password, is_sensitive=True)
        self._add_keys_in(line)

    def _add_url(self, url: str) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            return self._add_confidential(url)
        for password in passwords_in(parts.netloc.rpartition("@")[0]):
            self._add_confidential(password)
        for name, value in parse_qsl(parts.query):
            self._add_field(name, value)
        return self._add_keys_in(url)

    def _add_keys_in(self, text: str) -> None:
        for word in re.findall(r"[\w+-]+", text):
            if not is_ordinary(word):
                self._add_confidential(word)

    def _add_confidential(self, part: str) -> None:
        shortest = _SHORTEST_WORD if is_ordinary(part) else SHORTEST_SECRET
        if len(part) >= shortest and _ALPHANUMERIC.search(part):
            self.confidential.add(part)


def passwords_in(userinfo: str) -> set[str]:
    """Returns the password of a URL's `user:password`, or the token in the user's place, as written and as sent."""
    password = userinfo.partition(":")[2] or userinfo.rstrip(":")
    return {password, unquote(password)}


def _as_json(text: str) -> object:
    if text.startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return None


def _fields_of(document: object, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(document, dict):
        for key, value in document.items():
            yield from _fields_of(value, key)
    elif isinstance(document, list):
        for value in document:
            yield from _fields_of(value, name)
    elif isinstance(document, str) or type(document) is int:
        yield name, str(document)


def _base64_text(value: str) -> str | None:
    """Decodes base64 that holds text. Keys and service accounts are often stored so, for the tests to decode."""
    if _BASE64.fullmatch(value):
        with suppress(ValueError):
            text = base64.urlsafe_b64decode(value + "==").decode("ascii")
            return text if "".join(text.split()).isprintable() else None
    return None


def _escaped(text: str) -> set[str]:
    data = text.encode(errors="surrogateescape")
    return {
        text,
        repr(text)[1:-1],
        repr(f'{text}"')[1:-2],  # within a longer string that has both kinds of quote
        ascii(text)[1:-1],
        repr(data)[2:-1],
        json.dumps(text)[1:-1],
        json.dumps(text, ensure_ascii=False)[1:-1],
    }


def spellings(text: str) -> set[str]:
    """Returns a text as it is, escaped once or twice, and quoted for a URL, XML or a shell."""
    data = text.encode(errors="replace")
    found = {twice for once in _escaped(text.encode(errors="replace").decode()) for twice in _escaped(once)}
    found |= {text, text.encode(errors="surrogateescape").decode(errors="replace"), text.replace("'", "'\"'\"'")}
    return found | {quote(data), quote(data, safe=""), quote_plus(data), html.escape(text), html.escape(text, False)}


def base64_spellings(text: str) -> set[str]:
    """Returns the characters that a text alone decides within longer base64, at each of the three alignments."""
    data, found = text.encode(errors="replace"), set()
    for offset, first in enumerate((0, 2, 3)):
        encoded = base64.b64encode(bytes(offset) + data).decode()
        found.add(encoded[first : (offset + len(data)) * 4 // 3])
    return found
