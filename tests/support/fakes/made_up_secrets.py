"""Secrets that are shaped like real ones and open nothing."""

import base64
import hashlib

TOKEN = "Zq7Kv9Xw2Jh4Ym8Qz3Wk6Vj5Xq1Zw0Ky"
KEY_LINES = [base64.b64encode(hashlib.sha384(bytes([line])).digest()).decode() for line in range(4)]
PEM = "\n".join(["-----BEGIN PRIVATE KEY-----", *KEY_LINES, "-----END PRIVATE KEY-----", ""])
ACCOUNT = {
    "type": "service_account",
    "project_id": "my-project",
    "private_key_id": hashlib.sha1(b"id").hexdigest(),
    "private_key": PEM,
    "client_email": "robot@my-project.iam.example.invalid",
    "client_id": "108357924680135792468",
    "token_uri": "https://oauth2.googleapis.com/token",
}


def pieces_shown(text, confidential, size=4):
    """Returns the pieces of the confidential strings, `size` characters each, that appear in the text."""
    pieces = {part[start : start + size] for part in confidential for start in range(len(part) - size + 1)}
    return sorted(piece for piece in pieces if piece in text)
