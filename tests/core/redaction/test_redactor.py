"""Secrets as tracebacks and tools print them, and the ordinary text that must be left alone."""

import base64
import html
import json
import pprint
import random
import reprlib
import time
import unittest
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxwatch_core.model.text import clip
from jaxwatch_core.redaction.credentials import redact
from jaxwatch_worker.workspace.log import AttemptLog
from support.fakes.made_up_secrets import ACCOUNT, KEY_LINES, PEM, TOKEN, pieces_shown

PASSWORD = "zq'7\"\\w &é<ЖK9+/vx%"
ODD_CHARACTERS = "ab1 \n\r\"'\\{}[]:,=/@%.é\udcff"
PHRASE = "purple walrus juggles kumquats"


def unittest_message(first, second):
    with pytest.raises(AssertionError) as raised:
        unittest.TestCase().assertEqual(first, second)
    return str(raised.value)


PRINTERS = {
    "as it is": str,
    "stripped": str.strip,
    "repr": repr,
    "repr of repr": lambda secret: repr(repr(secret)),
    "bytes": lambda secret: repr(secret.encode()),
    "a test id": lambda secret: f"test_a.py::test[{secret.encode('unicode_escape').decode()}]",
    "json": json.dumps,
    "repr of json": lambda secret: repr(json.dumps({"key": secret})),
    "lines": lambda secret: repr(secret.splitlines()),
    "pytest's prefixes": lambda secret: "".join(f"E         - {line}\n" for line in secret.splitlines()),
    "a URL": lambda secret: f"/login?a={quote(secret, safe='')}&b={quote_plus(secret)}&c={quote(secret)}",
    "xml": html.escape,
    "reprlib": reprlib.repr,
    "pprint": lambda secret: pprint.pformat(secret.encode(), width=30),
    "unittest": lambda secret: unittest_message("x" * 70 + secret + "a", "x" * 70 + secret + "b" * 60),
    "unittest, at its start": lambda secret: unittest_message(secret + "a" * 80, secret + "b" * 80),
}
SECRETS = {
    "token": (f"{TOKEN}\n", [TOKEN]),
    "pem": (PEM, KEY_LINES),
    "pem with crlf": (PEM.replace("\n", "\r\n"), KEY_LINES),
    "service account": (json.dumps(ACCOUNT, indent=2), [*KEY_LINES, ACCOUNT["private_key_id"], ACCOUNT["client_id"]]),
    "punctuation": (PASSWORD, [PASSWORD, "K9+/vx", "%2Fvx"]),
    "phrase": (PHRASE, ["purple", "walrus", "kumquats"]),
    "url": (f"postgresql://app:{TOKEN}@localhost:5432/app", [TOKEN]),
}


@pytest.mark.parametrize("printer", PRINTERS)
@pytest.mark.parametrize("kind", SECRETS)
def test_no_piece_shows_however_a_secret_is_printed(kind, printer):
    secret, confidential = SECRETS[kind]
    assert pieces_shown(redact(PRINTERS[printer](secret), [secret]), confidential) == []


@pytest.mark.parametrize("size", range(3, 24))
@pytest.mark.parametrize("secret", [TOKEN, "onlylowercaselettersmakethiskey", "words-and-dashes-make-this-key"])
def test_a_head_and_a_tail_of_any_size_are_hidden(secret, size):
    head, tail = secret[:size], secret[-size:]
    assert redact(f"assert '{head}...{tail}\\n' == 'x'", [f"{secret}\n"]) == "assert '***...***\\n' == 'x'"
    assert redact(f"'{head}[12 chars]{tail}' != 'x'", [secret]) == "'***[12 chars]***' != 'x'"


@pytest.mark.parametrize("size", range(4, 24))
@pytest.mark.parametrize("secret", [TOKEN, PHRASE])
def test_what_jaxwatch_has_clipped_is_hidden(secret, size):
    filler = "#" * (2000 - size)
    assert redact((filler + secret)[:2000], [secret]) == f"{filler}***"
    assert redact((secret + filler)[-2000:], [secret]) == f"***{filler}"
    clipped = redact(clip(filler + secret * 3 + filler, 4000), [secret])
    assert clipped.startswith(f"{filler}***\n[…") and clipped.endswith(f"…]\n***{filler}")


@pytest.mark.parametrize(
    ("secret", "part"),
    [
        (json.dumps(ACCOUNT), ACCOUNT["client_email"]),
        (json.dumps(ACCOUNT), ACCOUNT["private_key_id"]),
        (base64.b64encode(json.dumps(ACCOUNT).encode()).decode(), KEY_LINES[1]),
        ('{"db": {"user": "admin", "password": "swordfish"}}', "swordfish"),
        ("admin:swordfish", "swordfish"),
        ("firstsecret,secondsecret", "firstsecret"),
        ("Server=localhost;Password=swordfish", "swordfish"),
        ("[default]\nregion = us-east-1\naws_secret_access_key = swordfish\n", "swordfish"),
        ("machine example.invalid\nlogin me password swordfish\n", "swordfish"),
        ("first line of it\nsecond line of it", "second line of it"),
        ("postgresql://app:sword%2Ffish@localhost/app", "sword/fish"),
        (f"https://hooks.example.invalid/services/{TOKEN}", TOKEN),
        ("https://example.invalid/data?sig=swordfish&version=2", "swordfish"),
    ],
)
def test_a_part_that_a_program_takes_out_is_hidden(secret, part):
    assert redact(f"value = {part!r}", [secret]) == "value = '***'"


@pytest.mark.parametrize("user", ["me", "bot", "user", ""])
@pytest.mark.parametrize("secret", ["hunter2", "pass", TOKEN])
def test_a_basic_auth_header_is_hidden(secret, user):
    login = base64.b64encode(f"{user}:{secret}".encode()).decode()
    assert redact(f"{{'Authorization': 'Basic {login}'}}", [secret]) == "{'Authorization': 'Basic ***'}"


def test_ordinary_text_is_left_alone():
    secrets = [json.dumps(ACCOUNT, indent=2), PEM, "postgresql://app:mypassword123@localhost:5432/app", "pass", "1", ""]
    text = """
        tests/test_service_account.py::test_password[private_key-0.00000000] PASSED
        Downloading https://oauth2.googleapis.com/token from localhost:5432 ... 3 passed in 0.12s
        E   KeyError: {"type": "service_account", "project_id": None, 'client_email': ''}
        E   ValueError: no -----BEGIN PRIVATE KEY----- in postgresql://localhost:5432/other
        collecting ... Array([0., 1., ..., 9.], dtype=float32) of my-project, with Basic arithmetic
    """
    assert redact(text, secrets) == text


@given(st.text(ODD_CHARACTERS), st.text(ODD_CHARACTERS))
def test_any_secret_can_be_hidden(secret, text):
    if len(secret.strip()) >= 4:
        assert secret.strip() not in redact(f"{text} {secret} {text}", [secret])


@pytest.mark.parametrize("kind", SECRETS)
@pytest.mark.parametrize("printer", ["as it is", "repr", "reprlib"])
def test_a_log_shows_nothing_of_a_secret_that_is_half_written(kind, printer):
    secret, confidential = SECRETS[kind]
    echoed = bytearray()
    log = AttemptLog([secret], echoed.extend)
    for byte in f"é key={PRINTERS[printer](secret)}; done\n".encode():
        log.write(bytes([byte]))
        assert pieces_shown(log.text(is_finished=False), confidential) == []
    assert echoed.decode() == log.text() == log.text(is_finished=False)
    assert log.text().startswith("é key=") and log.text().endswith("; done\n")


def test_a_live_log_holds_back_an_unfinished_url_but_not_progress():
    log = AttemptLog()
    log.write(b"test_a.py ..F.")
    assert log.text(is_finished=False) == "test_a.py ..F."
    log.write(b" https://me:hunt")
    assert log.text(is_finished=False) == "test_a.py ..F. "


def test_a_full_log_and_many_failures_take_little_time():
    secrets, numbers = {secret for secret, _ in SECRETS.values()}, random.Random(0)
    lines = [f"tests/test_{number}.py::test_case[{numbers.random()}] ... AssertionError" for number in range(50_000)]
    log = "\n".join(lines)
    started = time.process_time()
    assert redact(log, secrets) == log
    assert [redact(line, secrets) for line in lines] == lines
    assert time.process_time() - started < 10
