"""jaxwatch and uv must mean the same index, and read it alike."""

import ssl
import subprocess
from datetime import UTC, datetime
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from uv import find_uv_bin

from jaxwatch_clients.default_index import default_index
from jaxwatch_clients.package_index import PackageIndex
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_core.redaction.credentials import Credentials
from support.servers.index import make_wheel


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An index in HTML whose links say something other than their files' names."""
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_CONFIG_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    (page := tmp_path / "simple/lib/index.html").parent.mkdir(parents=True)
    links = []
    for version, year in (("1.0", 2020), ("2.0+cpu", 2022)):
        filename, content = make_wheel("lib", version, {})
        page.with_name(filename).write_bytes(content)
        links.append(f'<a href="{filename.replace("+", "%2B")}" data-upload-time="{year}-01-01T00:00:00Z">Download</a>')
    page.write_text("\n".join(links))
    return tmp_path


def uv_picks(folder, *options):
    command = [
        find_uv_bin(),
        "pip",
        "compile",
        "-",
        "--offline",
        "--no-cache",
        "--no-header",
        "--no-annotate",
        *options,
    ]
    return subprocess.run(command, input="lib", cwd=folder, text=True, capture_output=True, check=True).stdout.strip()


@pytest.mark.parametrize("way", ["a named variable", "the system's file"])
def test_the_default_index_and_its_dates_are_uvs(folder, monkeypatch, way):
    if way == "a named variable":
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"mine={(folder / 'simple').as_uri()}")
    else:
        (folder / "system/uv").mkdir(parents=True)
        (folder / "system/uv/uv.toml").write_text('[[index]]\nurl = "../../simple"\ndefault = true\n')
        monkeypatch.setenv("XDG_CONFIG_DIRS", f"{folder / 'none'}:{folder / 'system'}")
    releases = PackageIndex(Indexes(url=default_index()), Credentials()).releases("lib")
    dated = [(release.version, release.uploaded) for release in releases]
    assert dated == [("1.0", datetime(2020, 1, 1, tzinfo=UTC)), ("2.0+cpu", datetime(2022, 1, 1, tzinfo=UTC))]
    assert uv_picks(folder) == "lib==2.0+cpu"
    assert uv_picks(folder, "--exclude-newer=2021-01-01") == "lib==1.0"


def test_a_named_index_gets_its_password_from_uvs_variables(monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", "our-proxy=https://index.test/simple?a=b")
    monkeypatch.setenv("UV_INDEX_OUR_PROXY_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OUR_PROXY_PASSWORD", "p@/ss")
    assert default_index() == "https://me:p%40%2Fss@index.test/simple?a=b"


def test_an_index_is_trusted_through_the_certificate_that_uv_is_given(index, tmp_path, monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=index")
    lasting = (datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *lasting)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (pem := tmp_path / "index.pem").write_bytes(private + certificate.public_bytes(Encoding.PEM))
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    plain = PackageIndex(Indexes(url=index.url), Credentials()).releases("pytest")
    index._server.socket = context.wrap_socket(index._server.socket, server_side=True)
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    over_tls = PackageIndex(Indexes(url=index.url.replace("http", "https")), Credentials()).releases("pytest")
    assert plain
    assert over_tls == plain
