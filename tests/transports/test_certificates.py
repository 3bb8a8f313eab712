"""Which authorities a transport trusts, tried on a real TLS server."""

import pytest
import requests

from homing_pigeon.config.settings import Settings
from homing_pigeon.transports.email.oauth import oauth_client
from tests.support.echo_site import EchoSite


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_the_sign_in_trusts_ssl_cert_file_first_and_then_the_librarys_variable(tmp_path, monkeypatch, variable):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", requests.certs.where())
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    settings = Settings.model_construct(oauth_client_id="app", oauth_provider="google")
    with EchoSite(tmp_path / "ca.pem") as site, oauth_client(settings) as client:
        assert client.post(site.url, withhold_token=True).ok
