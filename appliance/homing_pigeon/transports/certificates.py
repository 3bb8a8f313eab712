"""The certificate authorities that a transport trusts when it uses the `requests` library."""

import os
import ssl


def trusted_certificates() -> str | bool:
    """The `verify` argument of a request: SSL_CERT_FILE, or else the library's own variables, or else the system's.

    Give it to each request. As a session's setting, it would lose to REQUESTS_CA_BUNDLE.
    """
    named = map(os.environ.get, ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))
    return next(filter(os.path.exists, filter(None, named)), None) or ssl.get_default_verify_paths().cafile or True
