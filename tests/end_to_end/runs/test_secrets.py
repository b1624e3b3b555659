"""Secrets in what a real pytest prints, followed through to everything that jaxwatch shows."""

import json

import pytest

from support.fakes.made_up_secrets import ACCOUNT, KEY_LINES, PEM, TOKEN, pieces_shown

TESTS = """
    import json, os, unittest, warnings
    import pytest

    KEY, TOKEN, ACCOUNT = os.environ["KEY"], os.environ["TOKEN"], json.loads(os.environ["ACCOUNT"])

    def connect(key): raise ConnectionError("refused")
    def test_argument(): connect(KEY)
    def test_stripped(): connect(TOKEN.strip())
    def test_bytes(): assert KEY.encode() == b"x"
    def test_shortened(): assert TOKEN == "x"
    def test_lines(): assert KEY == KEY[:110] + "x"
    def test_fields(): assert ACCOUNT == {"type": "service_account"}
    def test_environment(): os.environ["MISSING"]
    def test_long_message(): raise ValueError("#" * 1994 + TOKEN)
    def test_long_headline(): raise ValueError("#" * 494 + TOKEN)
    def test_skip(): pytest.skip("#" * 194 + TOKEN)
    def test_warning(): warnings.warn(f"{TOKEN} is deprecated", DeprecationWarning)
    def test_printed(): print(dict(os.environ)); assert False

    @pytest.mark.parametrize("key", [KEY, TOKEN])
    def test_id(key): assert not key

    class Case(unittest.TestCase):
        def test_common_start(self): self.assertEqual(TOKEN * 3 + "a", TOKEN * 3 + "b")
"""


@pytest.mark.slow
@pytest.mark.parametrize("options", ["-ra", "-vv -l -rA --color=yes"])
def test_no_piece_of_a_secret_is_shown_anywhere(jaxwatch, options):
    secrets = {"KEY": PEM, "TOKEN": f"{TOKEN}\n", "ACCOUNT": json.dumps(ACCOUNT, indent=2)}
    jaxwatch.write({"app/test_service_account.py": TESTS})
    jaxwatch.matrix(f"secrets: [KEY, TOKEN, ACCOUNT]\nsuites: {{unit: {{pytest: {options}}}}}")
    done = jaxwatch.run("--no-bisect", "--summary", "summary.md", **secrets)
    (cell,) = done.json["cells"]
    assert cell["status"] == "failed"
    assert cell["tests"]["failed"] == 13
    shown = {
        "json": done.out,
        "progress": done.err,
        "log": jaxwatch("log", cell["jobs"][0]).out,
        "repro": jaxwatch("repro", cell["jobs"][0], **secrets).out,
        "summary": (jaxwatch.folder / "summary.md").read_text(),
    }
    confidential = [TOKEN, *KEY_LINES, ACCOUNT["private_key_id"], ACCOUNT["client_id"]]
    assert {where: pieces_shown(text, confidential, 6) for where, text in shown.items()} == {
        where: [] for where in shown
    }
    assert all("test_service_account.py::test_fields" in shown[where] for where in ("json", "log", "repro"))
