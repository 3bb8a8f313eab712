"""Make every HTTPS request of this process trust the authorities in SSL_CERT_FILE too."""

import atexit
import os
import tempfile
from functools import cache
from pathlib import Path

from requests.utils import DEFAULT_CA_BUNDLE_PATH


@cache
def trust_ssl_cert_file() -> None:
    """Add the file to the bundle of `requests`, by the variable that it reads. Hetzner's client takes no other way.

    The usual authorities stay, because the file may hold only that of a private mail server.
    """
    named = Path(os.environ.get("SSL_CERT_FILE", ""))
    usual = Path(os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or DEFAULT_CA_BUNDLE_PATH)
    if not (named.is_file() and usual.is_file()):
        return
    with tempfile.NamedTemporaryFile(suffix=".pem", delete=False) as bundle:
        atexit.register(Path(bundle.name).unlink, missing_ok=True)
        bundle.write(usual.read_bytes() + b"\n" + named.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    os.environ["REQUESTS_CA_BUNDLE"] = bundle.name
