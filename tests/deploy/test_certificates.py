import os
import subprocess
import sys

from tests.support.web import Site


def test_ssl_cert_file_is_trusted_as_well_as_the_usual_authorities(tmp_path):
    """The mirror and Hetzner's endpoint are under different authorities, and each must get past TLS."""
    private, usual = tmp_path / "private.pem", tmp_path / "usual.pem"

    def errors(*words, **variables):
        env = os.environ | {"REQUESTS_CA_BUNDLE": usual, "HCLOUD_TOKEN": "t", "SSL_CERT_FILE": private} | variables
        return subprocess.run([sys.executable, "-m", "pigeon_deploy", *words], env=env, capture_output=True).stderr

    with Site({}, private) as hetzner, Site({"/release.json": (302, {"Location": hetzner.url})}, usual) as mirror:
        said = errors("destroy", "--from", "hetzner", HCLOUD_ENDPOINT=hetzner.url, SSL_CERT_FILE="")
        assert b"CERTIFICATE_VERIFY_FAILED" in said and not hetzner.requests
        errors("destroy", "--from", "hetzner", HCLOUD_ENDPOINT=hetzner.url)
        assert hetzner.requests[0].startswith("/servers")
        flags = ["--mailbox", "a@gmail.com", "--releases", "a/b", "--mirror", mirror.url]
        said = errors("hetzner", *flags, HCLOUD_ENDPOINT=hetzner.url, PIGEON_MAILBOX_PASSWORD="p")
        assert b"release.json is missing" in said and mirror.requests == ["/release.json"]
