"""Azurite, Microsoft's emulator of Azure Storage, on loopback."""

import base64
import json
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from typing import NamedTuple

import pytest
import trustme
from azure.core.credentials import AccessToken

ACCOUNT = "teststore"
KEY = base64.b64encode(b"a key for this emulator only").decode()


class Azurite(NamedTuple):
    url: str
    """The storage account's URL."""
    ca_path: str
    """The path of the CA certificate to trust."""

    @property
    def connection_string(self):
        return f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={self.url};"


@contextmanager
def run_azurite(directory, *, entra_id=False):
    """Start Azurite and yield its `Azurite`. With `entra_id` it accepts bearer tokens, over HTTPS."""
    executable = shutil.which("azurite-blob")
    if not executable:
        assert not os.environ.get("REQUIRE_AZURITE"), "azurite-blob is not on PATH"
        pytest.skip("azurite-blob is not on PATH")
    flags = ["--blobHost", "127.0.0.1", "--blobPort", "0", "--inMemoryPersistence", "--silent"]
    flags += ["--disableTelemetry", "--skipApiVersionCheck"]
    if entra_id:
        authority = trustme.CA()
        authority.cert_pem.write_to_path(directory / "authority.pem")
        certificate = authority.issue_cert("127.0.0.1")
        certificate.cert_chain_pems[0].write_to_path(directory / "cert.pem")
        certificate.private_key_pem.write_to_path(directory / "key.pem")
        flags += ["--oauth", "basic", "--cert", "cert.pem", "--key", "key.pem"]
    log_path = directory / "azurite.log"
    with log_path.open("w") as output:
        environment = os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
        process = subprocess.Popen(
            [executable, *flags], cwd=directory, env=environment, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 90
        while not (url_match := re.search(r"listens on (https?://127\.0\.0\.1:\d+)\s", log_path.read_text())):
            assert process.poll() is None and time.monotonic() < deadline, log_path.read_text()
            time.sleep(0.05)
        yield Azurite(f"{url_match[1]}/{ACCOUNT}", str(directory / "authority.pem"))
    finally:
        process.kill()
        process.wait()


class FakeCredential:
    """A credential whose unsigned tokens Azurite accepts, since it checks only the claims."""

    def get_token(self, *scopes, **options):
        now = int(time.time())
        claims = {"aud": scopes[0].removesuffix("/.default"), "iss": "https://sts.windows.net/tenant/"}
        claims |= {"iat": now - 60, "nbf": now - 60, "exp": now + 3600}
        parts = (json.dumps(part).encode() for part in ({"alg": "HS256", "typ": "JWT"}, claims, "unsigned"))
        return AccessToken(
            b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in parts).decode(), now + 3600
        )
